#include "executor/pjrt/plugin/program.h"

#include "executor/pjrt/plugin/options.h"

#include <stdio.h>

/* With one device, there is nothing to choose when it runs. */
static bool is_portable(const dn_pjrt_client *client, const dn_pjrt_program *program)
{
    return program->placement == DN_ON_ANY_DEVICE && client->device_count > 1;
}

static dn_pjrt_source source_of(const char *text)
{
    return (dn_pjrt_source){{sizeof(dn_pjrt_source)}, text, strlen(text), "mlir", strlen("mlir")};
}

void dn_pjrt_options_of(const dn_pjrt_client *client, const dn_pjrt_program *program,
                        dn_buffer *options)
{
    dn_pjrt_write_options(options, client->platform, client->device_ids,
                          is_portable(client, program) ? 0 : client->device_count);
}

dunlin_status dn_pjrt_compile(const dn_pjrt_client *client, const char *text,
                              dn_pjrt_program *program, dunlin_error *error)
{
    dn_buffer options = {0};
    dn_pjrt_options_of(client, program, &options);
    dn_pjrt_source source = source_of(text);
    dn_pjrt_compile_args arguments = {.client = client->handle,
                                      .program = &source,
                                      .compile_options = options.data,
                                      .compile_options_size = options.length};
    dunlin_status status = options.failed
                               ? dn_fail_memory(error)
                               : DN_PJRT_CALL(client->api, DN_PJRT_CLIENT_COMPILE, arguments,
                                              "compile for the device", error);
    if (status == DUNLIN_OK)
        program->executable = arguments.executable;
    dn_buffer_free(&options);
    return status;
}

/* Gives the part of a loaded executable that belongs to no device. */
static dunlin_status inspect(const dn_pjrt_client *client, const dn_pjrt_program *program,
                             void **executable, dunlin_error *error)
{
    dn_pjrt_part_args arguments = {.object = program->executable};
    DN_TRY(DN_PJRT_CALL(client->api, DN_PJRT_LOADED_EXECUTABLE_GET_EXECUTABLE, arguments,
                        "inspect an executable", error));
    *executable = arguments.part;
    return DUNLIN_OK;
}

dunlin_status dn_pjrt_serialize(const dn_pjrt_client *client, const dn_pjrt_program *program,
                                dn_buffer *bytes, dunlin_error *error)
{
    void *executable;
    DN_TRY(inspect(client, program, &executable, error));
    dn_pjrt_serialize_args arguments = {.executable = executable};
    dunlin_status status = DN_PJRT_CALL(client->api, DN_PJRT_EXECUTABLE_SERIALIZE, arguments,
                                        "save an executable", error);
    if (status == DUNLIN_OK) {
        dn_buffer_append(bytes, arguments.serialized_bytes, arguments.serialized_bytes_size);
        arguments.serialized_executable_deleter(arguments.serialized_executable);
    }
    dn_pjrt_destroy(client->api, DN_PJRT_EXECUTABLE_DESTROY, executable);
    return bytes->failed ? dn_fail_memory(error) : status;
}

dunlin_status dn_pjrt_deserialize(const dn_pjrt_client *client, const char *bytes, size_t length,
                                  dn_pjrt_program *program, dunlin_error *error)
{
    dn_pjrt_deserialize_args arguments = {.client = client->handle,
                                          .serialized_executable = bytes,
                                          .serialized_executable_size = length};
    DN_TRY(DN_PJRT_CALL(client->api, DN_PJRT_EXECUTABLE_DESERIALIZE_AND_LOAD, arguments,
                        "load an executable", error));
    program->executable = arguments.loaded_executable;
    return DUNLIN_OK;
}

void dn_pjrt_program_free(const dn_pjrt_client *client, dn_pjrt_program *program)
{
    dn_pjrt_destroy(client->api, DN_PJRT_LOADED_EXECUTABLE_DESTROY, program->executable);
    program->executable = NULL;
}

/* Destroys the executable. */
static dunlin_status take_scratch(const dn_pjrt_api *api, void *executable, size_t *bytes,
                                  dunlin_error *error)
{
    dn_pjrt_scratch_args arguments = {.executable = executable};
    dunlin_status status = DN_PJRT_CALL(api, DN_PJRT_EXECUTABLE_GET_COMPILED_MEMORY_STATS,
                                        arguments, "size an executable", error);
    *bytes = (size_t)arguments.temp_size_in_bytes;
    dn_pjrt_destroy(api, DN_PJRT_EXECUTABLE_DESTROY, executable);
    return status;
}

dunlin_status dn_pjrt_scratch(const dn_pjrt_client *client, const dn_pjrt_program *program,
                              size_t *bytes, dunlin_error *error)
{
    void *executable;
    DN_TRY(inspect(client, program, &executable, error));
    return take_scratch(client->api, executable, bytes, error);
}

static dunlin_status execute(const dn_pjrt_client *client, dn_pjrt_execute_args arguments,
                             dunlin_error *error)
{
    dn_pjrt_execute_options options = {{sizeof options}};
    arguments.options = &options;
    return DN_PJRT_CALL(client->api, DN_PJRT_LOADED_EXECUTABLE_EXECUTE, arguments,
                        "run on the device", error);
}

dunlin_status dn_pjrt_run_on(const dn_pjrt_client *client, const dn_pjrt_program *program,
                             size_t device, dn_pjrt_buffer **arguments, size_t argument_count,
                             dn_pjrt_buffer **results, dunlin_error *error)
{
    return execute(client,
                   (dn_pjrt_execute_args){.executable = program->executable,
                                          .argument_lists = &arguments,
                                          .num_devices = 1,
                                          .num_args = argument_count,
                                          .output_lists = &results,
                                          .execute_device = is_portable(client, program)
                                                                ? client->devices[device]
                                                                : NULL},
                   error);
}

dunlin_status dn_pjrt_run(const dn_pjrt_client *client, const dn_pjrt_program *program,
                          dn_pjrt_buffer **const *arguments, size_t argument_count,
                          dn_pjrt_buffer **const *results, dn_pjrt_event **done,
                          dunlin_error *error)
{
    return execute(client,
                   (dn_pjrt_execute_args){.executable = program->executable,
                                          .argument_lists = arguments,
                                          .num_devices = client->device_count,
                                          .num_args = argument_count,
                                          .output_lists = results,
                                          .device_complete_events = done},
                   error);
}

static dunlin_status compile_for_topology(const dn_pjrt_api *api, const void *topology,
                                          size_t devices, const char *text, size_t *scratch_bytes,
                                          dunlin_error *error)
{
    int ids[DN_PJRT_MAX_DEVICES];
    for (size_t i = 0; i < DN_PJRT_MAX_DEVICES; i++)
        ids[i] = (int)i;
    dn_buffer options = {0};
    dn_pjrt_write_options(&options, DN_PJRT_CUDA, ids, dn_min(devices, DN_PJRT_MAX_DEVICES));
    dn_pjrt_source source = source_of(text);
    dn_pjrt_cross_compile_args arguments = {.topology = topology,
                                            .program = &source,
                                            .compile_options = options.data,
                                            .compile_options_size = options.length};
    dunlin_status status = options.failed ? dn_fail_memory(error)
                                          : DN_PJRT_CALL(api, DN_PJRT_COMPILE, arguments,
                                                         "compile for the device", error);
    dn_buffer_free(&options);
    DN_TRY(status);
    return take_scratch(api, arguments.executable, scratch_bytes, error);
}

dunlin_status dn_pjrt_cross_compile(const char *plugin, const char *target, size_t devices,
                                    const char *text, size_t *scratch_bytes, dunlin_error *error)
{
    const dn_pjrt_api *api;
    DN_TRY(dn_pjrt_load(plugin, &api, error));
    char shape[32];
    snprintf(shape, sizeof shape, "1x1x%zu", devices);
    const dn_pjrt_named_value options[] = {
        dn_pjrt_named("target_config", (dn_pjrt_named_value){.string_value = target}),
        dn_pjrt_named("topology", (dn_pjrt_named_value){.string_value = shape})};
    dn_pjrt_topology_args arguments = {
        .topology_name = "", .create_options = options, .num_options = DN_COUNT(options)};
    DN_TRY(DN_PJRT_CALL(api, DN_PJRT_TOPOLOGY_DESCRIPTION_CREATE, arguments, "describe the target",
                        error));
    dunlin_status status =
        compile_for_topology(api, arguments.topology, devices, text, scratch_bytes, error);
    dn_pjrt_destroy(api, DN_PJRT_TOPOLOGY_DESCRIPTION_DESTROY, arguments.topology);
    return status;
}
