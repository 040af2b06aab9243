/* pjrt_program PLUGIN DEVICES run|any|h100 PROGRAM [ARRAY]...
 *
 * Compiles a file of StableHLO text, and prints the bytes of scratch that it takes. `run` runs it
 * on all devices, `any` on the last, and `h100` only compiles it. An ARRAY is an argument,
 * <TYPE:2x3:FILE, or a result, >TYPE:2x3:FILE. TYPE is a dn_hlo_type, and FILE holds the bytes for
 * each device in turn. */
#include "base/file.h"
#include "executor/pjrt/plugin/program.h"

#include <stdio.h>
#include <stdlib.h>

enum { MOST_ARRAYS = 256 };

static const char H100[] =
    "gpu_device_info { threads_per_block_limit: 1024 threads_per_warp: 32"
    " shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448"
    " shared_memory_per_core: 233472 threads_per_core_limit: 2048 core_count: 132"
    " fpus_per_core: 128 block_dim_limit_x: 2147483647 block_dim_limit_y: 65535"
    " block_dim_limit_z: 65535 memory_bandwidth: 3352320000000 l2_cache_size: 52428800"
    " clock_rate_ghz: 1.98 device_memory_size: 85000000000 registers_per_core_limit: 65536"
    " registers_per_block_limit: 65536 thread_dim_limit_x: 1024 thread_dim_limit_y: 1024"
    " thread_dim_limit_z: 64 max_blocks_per_multiprocessor: 32 driver_version: \"13.0.0\""
    " runtime_version: \"13.0.0\" dnn_version: \"9.19.0\""
    " cuda_compute_capability { major: 9 minor: 0 feature_extension: ACCELERATED_FEATURES } }"
    " platform_name: \"CUDA\" device_description_str: \"NVIDIA H100 80GB HBM3\"";

static dunlin_error error;
static dn_pjrt_client client;
static dn_pjrt_buffer *arguments[DN_PJRT_MAX_DEVICES][MOST_ARRAYS];
static dn_pjrt_buffer *results[DN_PJRT_MAX_DEVICES][MOST_ARRAYS];

static void check(dunlin_status status)
{
    if (status == DUNLIN_OK)
        return;
    fprintf(stderr, "%s\n", error.message);
    _Exit(1);
}

/* Uploads or downloads the array at `place`, on the devices from `first` on. */
static void transfer(char *word, size_t first, size_t place)
{
    char *at;
    bool is_argument = word[0] == '<';
    size_t rank = 0;
    dn_hlo_shape shape = {(dn_hlo_type)strtol(word + 1, &at, 10)};
    if (at[1] == ':')
        at++;
    else
        do
            shape.sizes[rank++] = (uint32_t)strtol(at + 1, &at, 10);
        while (*at == 'x');
    size_t bytes = dn_shape_bytes(shape);
    FILE *file = fopen(at + 1, is_argument ? "r" : "w");
    void *data = malloc(bytes + 1);
    if (!file || !data)
        check(dn_fail_errno(&error, "open", at + 1));
    for (size_t device = first; device < client.device_count; device++) {
        if (!is_argument) {
            check(dn_pjrt_download(&client, results[device][place], shape, data, &error));
            fwrite(data, 1, bytes, file);
        } else if (fread(data, 1, bytes, file) == bytes) {
            check(dn_pjrt_upload(&client, device, shape, data, &arguments[device][place], &error));
        } else {
            check(dn_fail(&error, DUNLIN_ERROR_IO, "%s is too short", at + 1));
        }
    }
    free(data);
    fclose(file);
}

static void run(const dn_pjrt_program *program, char **arrays)
{
    size_t first = program->placement == DN_ON_ANY_DEVICE ? client.device_count - 1 : 0, count = 0;
    for (; *arrays && **arrays == '<'; arrays++)
        transfer(*arrays, first, count++);
    dn_pjrt_buffer **argument_lists[DN_PJRT_MAX_DEVICES], **result_lists[DN_PJRT_MAX_DEVICES];
    for (size_t device = 0; device < DN_PJRT_MAX_DEVICES; device++) {
        argument_lists[device] = arguments[device];
        result_lists[device] = results[device];
    }
    check(program->placement == DN_ON_ANY_DEVICE
              ? dn_pjrt_run_on(&client, program, first, arguments[first], count, results[first],
                               &error)
              : dn_pjrt_run(&client, program, argument_lists, count, result_lists, NULL, &error));
    for (size_t place = 0; arrays[place]; place++)
        transfer(arrays[place], first, place);
    for (size_t device = first; device < client.device_count; device++)
        for (size_t place = 0; place < MOST_ARRAYS; place++) {
            dn_pjrt_drop(&client, &arguments[device][place]);
            dn_pjrt_drop(&client, &results[device][place]);
        }
}

int main(int count, char **words)
{
    if (count < 5)
        return 2;
    size_t devices = strtoul(words[2], NULL, 10), scratch_bytes;
    dn_buffer text = {0};
    check(dn_read_text(words[4], SIZE_MAX / 2, &text, &error));
    if (strcmp(words[3], "h100") == 0) {
        check(dn_pjrt_cross_compile(words[1], H100, devices, text.data, &scratch_bytes, &error));
    } else {
        dn_pjrt_program program = {strcmp(words[3], "any") ? DN_ON_ALL_DEVICES : DN_ON_ANY_DEVICE};
        check(dn_pjrt_client_open(words[1], devices, 0, &client, &error));
        check(dn_pjrt_compile(&client, text.data, &program, &error));
        check(dn_pjrt_scratch(&client, &program, &scratch_bytes, &error));
        if (count > 5)
            run(&program, words + 5);
        dn_pjrt_program_free(&client, &program);
        dn_pjrt_client_close(&client);
    }
    printf("%zu\n", scratch_bytes);
    dn_buffer_free(&text);
    return 0;
}
