#include "executor/pjrt/arrays.h"

#include <assert.h>
#include <stdlib.h>

struct dn_lent_region {
    char *start;
    size_t bytes, used;
};

dunlin_status dn_arrays_open(dn_programs *programs, size_t count, dn_arrays *arrays,
                             dunlin_error *error)
{
    size_t all = programs->client->device_count * count;
    *arrays = (dn_arrays){programs->client, programs, count, calloc(all, sizeof *arrays->buffers),
                          calloc(2 * all, sizeof *arrays->lists)};
    return arrays->buffers && arrays->lists ? DUNLIN_OK : dn_fail_memory(error);
}

void dn_arrays_close(dn_arrays *arrays)
{
    for (size_t i = 0; arrays->buffers && i < arrays->client->device_count * arrays->count; i++) {
        if (arrays->buffers[i])
            dn_pjrt_await_buffer(arrays->client, arrays->buffers[i], NULL);
        dn_pjrt_drop(arrays->client, &arrays->buffers[i]);
    }
    for (size_t i = 0; i < arrays->region_count; i++)
        dn_unmap(arrays->regions[i].start, arrays->regions[i].bytes);
    free(arrays->regions);
    free(arrays->buffers);
    free(arrays->lists);
    *arrays = (dn_arrays){0};
}

/* Zeros that last until the arrays are closed, or NULL. */
static void *take_host_memory(dn_arrays *arrays, size_t bytes)
{
    enum { ALIGNMENT = 64, LEAST_REGION = 64 << 20 };
    size_t count = arrays->region_count;
    if (!count || bytes > arrays->regions[count - 1].bytes - arrays->regions[count - 1].used) {
        if (!dn_reserve(&arrays->regions, &arrays->region_capacity, count + 1,
                        sizeof *arrays->regions))
            return NULL;
        size_t size = dn_max(dn_size_sum(bytes, ALIGNMENT) / ALIGNMENT * ALIGNMENT, LEAST_REGION);
        arrays->regions[count] = (struct dn_lent_region){dn_map(size), size};
        if (!arrays->regions[count].start)
            return NULL;
        arrays->region_count++;
    }
    struct dn_lent_region *last = &arrays->regions[arrays->region_count - 1];
    char *start = last->start + last->used;
    last->used += dn_round_up(bytes, ALIGNMENT);
    return start;
}

/* In our own memory, a cache takes room only as it is written, and weights lie in 2 MB pages. */
static dunlin_status lend(dn_arrays *arrays, size_t device, dn_hlo_shape shape, const void *values,
                          dn_pjrt_buffer **buffer, dunlin_error *error)
{
    size_t bytes = dn_shape_bytes(shape);
    void *start = take_host_memory(arrays, bytes);
    if (!start)
        return dn_fail(error, DUNLIN_ERROR_MEMORY, "cannot reserve %.2f GB of memory for %s",
                       (double)bytes / 1e9, values ? "a weight" : "the KV cache");
    if (values)
        memcpy(start, values, bytes);
    return dn_pjrt_lend(arrays->client, device, shape, start, buffer, error);
}

static dunlin_status make_zeros(dn_arrays *arrays, size_t device, dn_hlo_shape shape,
                                dn_pjrt_buffer **buffer, dunlin_error *error)
{
    assert(arrays->is_loading);
    dn_hlo hlo = {0};
    dn_hlo_result(dn_hlo_full(&hlo, shape, 0));
    const dn_pjrt_program *program;
    DN_TRY(
        dn_programs_add(arrays->programs, dn_hlo_finish(&hlo), DN_ON_ANY_DEVICE, &program, error));
    DN_TRY(dn_programs_build(arrays->programs, error));
    return dn_pjrt_run_on(arrays->client, program, device, arrays->lists, 0, buffer, error);
}

static dunlin_status put(void *context, dn_range devices, dn_array array, dn_hlo_shape shape,
                         const void *values, dunlin_error *error)
{
    dn_arrays *arrays = context;
    /* The plug-in packs nibbles into memory of its own. */
    bool lends =
        arrays->is_loading && arrays->client->platform == DN_PJRT_CPU && shape.type != DN_HLO_I4;
    for (size_t i = 0; i < devices.count; i++) {
        size_t device = devices.first + i;
        dn_pjrt_buffer **buffer = dn_array_on(arrays, device, array);
        dn_pjrt_drop(arrays->client, buffer);
        DN_TRY(lends    ? lend(arrays, device, shape, values, buffer, error)
               : values ? dn_pjrt_upload(arrays->client, device, shape, values, buffer, error)
                        : make_zeros(arrays, device, shape, buffer, error));
    }
    /* A plug-in keeps its own copy on the host until the device has the values. */
    for (size_t i = 0; arrays->is_loading && i < devices.count; i++)
        DN_TRY(dn_pjrt_await_buffer(arrays->client, *dn_array_on(arrays, devices.first + i, array),
                                    error));
    return DUNLIN_OK;
}

dn_uploader dn_arrays_uploader(dn_arrays *arrays)
{
    return (dn_uploader){put, arrays};
}

dunlin_status dn_pass_add_programs(dn_built_pass *built, dn_programs *programs, dunlin_error *error)
{
    built->programs = calloc(built->pass.program_count, sizeof *built->programs);
    if (!built->programs)
        return dn_fail_memory(error);
    for (size_t i = 0; i < built->pass.program_count; i++) {
        char *text = built->pass.programs[i];
        built->pass.programs[i] = NULL;
        DN_TRY(dn_programs_add(programs, text, DN_ON_ALL_DEVICES, &built->programs[i], error));
    }
    return DUNLIN_OK;
}

void dn_built_pass_free(dn_built_pass *built)
{
    dn_pass_free(&built->pass);
    free(built->programs);
    built->programs = NULL;
}

dunlin_status dn_arrays_call(dn_arrays *arrays, const dn_built_pass *built, size_t index,
                             dn_pjrt_event **done, dunlin_error *error)
{
    const dn_pass_call *call = &built->pass.calls[index];
    const dn_pjrt_program *program = built->programs[call->program];
    assert(call->argument_count <= arrays->count && call->result_count <= arrays->count);
    size_t devices = arrays->client->device_count;
    dn_pjrt_buffer **arguments[DN_PJRT_MAX_DEVICES] = {0}, **results[DN_PJRT_MAX_DEVICES] = {0};
    for (size_t device = 0; device < devices; device++) {
        arguments[device] = arrays->lists + 2 * device * arrays->count;
        results[device] = arguments[device] + arrays->count;
        for (size_t i = 0; i < call->argument_count; i++) {
            arguments[device][i] = *dn_array_on(arrays, device, call->arguments[i]);
            assert(arguments[device][i]);
        }
    }
    DN_TRY(dn_pjrt_run(arrays->client, program, arguments, call->argument_count, results, done,
                       error));
    for (size_t device = 0; device < devices; device++)
        for (size_t i = 0; i < call->result_count; i++) {
            dn_pjrt_buffer **buffer = dn_array_on(arrays, device, call->results[i]);
            dn_pjrt_drop(arrays->client, buffer);
            *buffer = results[device][i];
        }
    return DUNLIN_OK;
}

dunlin_status dn_arrays_run(dn_arrays *arrays, const dn_built_pass *built, dn_pjrt_event **done,
                            dunlin_error *error)
{
    size_t count = built->pass.call_count;
    for (size_t i = 0; i < count; i++)
        DN_TRY(dn_arrays_call(arrays, built, i, i + 1 == count ? done : NULL, error));
    return DUNLIN_OK;
}
