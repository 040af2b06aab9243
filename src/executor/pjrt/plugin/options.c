#include "executor/pjrt/plugin/options.h"

#include "base/environment.h"

/* Field numbers of CompileOptionsProto and of the messages in it. */
enum { BUILD_OPTIONS = 3, IS_PORTABLE = 4, FLAG = 7 };
enum { DEVICE_ORDINAL = 1, REPLICAS = 4, PARTITIONS = 5, ASSIGNMENT = 9 };
enum { ASSIGNED_REPLICAS = 1, COMPUTATIONS = 2, COMPUTATION_DEVICES = 3, DEVICE_ID = 1 };
enum { FLAG_NAME = 1, FLAG_VALUE = 2, AS_TEXT = 1, AS_BOOL = 2 };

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

static void put_text(dn_buffer *message, unsigned field, const char *text)
{
    dn_buffer content = {0};
    dn_buffer_append_text(&content, text);
    put_nested(message, field, &content);
}

/* Frees `value`. */
static void put_flag(dn_buffer *options, const char *name, dn_buffer *value)
{
    dn_buffer flag = {0};
    put_text(&flag, FLAG_NAME, name);
    put_nested(&flag, FLAG_VALUE, value);
    put_nested(options, FLAG, &flag);
}

/* A plug-in refuses a flag that it does not know. */
static void put_flags(dn_buffer *options, dn_platform platform)
{
    static const char TOOLKIT[] = "xla_gpu_cuda_data_dir";
    bool is_gpu = platform == DN_PJRT_CUDA || platform == DN_PJRT_ROCM;
    dn_buffer value = {0};
    /* Otherwise whether a value is rounded to BF16 depends on what was fused with it. */
    if (is_gpu || platform == DN_PJRT_CPU) {
        put_number(&value, AS_BOOL, false);
        put_flag(options, "xla_allow_excess_precision", &value);
    }
    /* By default XLA first tries the ptxas of ./cuda_sdk_lib, in the working directory. */
    const char *users_flags = dn_variable("XLA_FLAGS");
    if (is_gpu && !(users_flags && strstr(users_flags, TOOLKIT))) {
        put_text(&value, AS_TEXT, "/dev/null");
        put_flag(options, TOOLKIT, &value);
    }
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
    put_flags(options, platform);
}
