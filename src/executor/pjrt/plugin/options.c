#include "executor/pjrt/plugin/options.h"

/* Field numbers of CompileOptionsProto and of the messages in it. */
enum { BUILD_OPTIONS = 3, IS_PORTABLE = 4, FLAG = 7 };
enum { DEVICE_ORDINAL = 1, REPLICAS = 4, PARTITIONS = 5, ASSIGNMENT = 9 };
enum { ASSIGNED_REPLICAS = 1, COMPUTATIONS = 2, COMPUTATION_DEVICES = 3, DEVICE_ID = 1 };
enum { FLAG_NAME = 1, FLAG_VALUE = 2, AS_BOOL = 2 };

/* A plug-in refuses a flag that it does not know. */
static const struct {
    dn_platform platform;
    const char *name;
    bool value;
} flags[] = {
    /* Otherwise whether a value is rounded to BF16 depends on what was fused with it. */
    {DN_PJRT_CPU, "xla_allow_excess_precision", false},
    {DN_PJRT_CUDA, "xla_allow_excess_precision", false},
    {DN_PJRT_ROCM, "xla_allow_excess_precision", false},
};

static void put_varint(dn_buffer *message, uint64_t value)
{
    for (; value > 127; value >>= 7)
        dn_buffer_append_byte(message, (char)(value | 128));
    dn_buffer_append_byte(message, (char)value);
}

static void put_number(dn_buffer *message, unsigned field, int64_t value)
{
    put_varint(message, field << 3);
    put_varint(message, (uint64_t)value);
}

/* Frees `content`. */
static void put_nested(dn_buffer *message, unsigned field, dn_buffer *content)
{
    put_varint(message, field << 3 | 2);
    put_varint(message, content->length);
    dn_buffer_append(message, content->data, content->length);
    message->failed |= content->failed;
    dn_buffer_free(content);
}

static void put_assignment(dn_buffer *build, const int *device_ids, size_t count)
{
    dn_buffer assignment = {0}, devices = {0};
    put_number(&assignment, ASSIGNED_REPLICAS, (int64_t)count);
    put_number(&assignment, COMPUTATIONS, 1);
    for (size_t i = 0; i < count; i++)
        put_number(&devices, DEVICE_ID, device_ids[i]);
    put_nested(&assignment, COMPUTATION_DEVICES, &devices);
    put_nested(build, ASSIGNMENT, &assignment);
}

static void put_flag(dn_buffer *options, const char *name, bool value)
{
    dn_buffer flag = {0}, part = {0};
    dn_buffer_append_text(&part, name);
    put_nested(&flag, FLAG_NAME, &part);
    put_number(&part, AS_BOOL, value);
    put_nested(&flag, FLAG_VALUE, &part);
    put_nested(options, FLAG, &flag);
}

void dn_pjrt_write_options(dn_buffer *options, dn_platform platform, const int *device_ids,
                           size_t count)
{
    dn_buffer build = {0};
    put_number(&build, DEVICE_ORDINAL, -1);
    put_number(&build, REPLICAS, (int64_t)dn_max(count, 1));
    put_number(&build, PARTITIONS, 1);
    if (count)
        put_assignment(&build, device_ids, count);
    put_nested(options, BUILD_OPTIONS, &build);
    if (!count)
        put_number(options, IS_PORTABLE, true);
    for (size_t i = 0; i < DN_COUNT(flags); i++)
        if (flags[i].platform == platform)
            put_flag(options, flags[i].name, flags[i].value);
}
