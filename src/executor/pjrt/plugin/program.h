/* Compiles StableHLO text, and runs what comes of it. */
#ifndef DUNLIN_EXECUTOR_PJRT_PLUGIN_PROGRAM_H
#define DUNLIN_EXECUTOR_PJRT_PLUGIN_PROGRAM_H

#include "base/buffer.h"
#include "executor/pjrt/plugin/client.h"

typedef enum {
    DN_ON_ALL_DEVICES, /* as replicas, which may use collectives */
    DN_ON_ANY_DEVICE
} dn_placement;

/* Start from {0} and the placement. */
typedef struct {
    dn_placement placement;
    void *executable;
} dn_pjrt_program;

/* Appends the options that the program is compiled with. */
void dn_pjrt_options_of(const dn_pjrt_client *client, const dn_pjrt_program *program,
                        dn_buffer *options);
/* Any thread may compile, load and save. */
dunlin_status dn_pjrt_compile(const dn_pjrt_client *client, const char *text,
                              dn_pjrt_program *program, dunlin_error *error);
dunlin_status dn_pjrt_serialize(const dn_pjrt_client *client, const dn_pjrt_program *program,
                                dn_buffer *bytes, dunlin_error *error);
dunlin_status dn_pjrt_deserialize(const dn_pjrt_client *client, const char *bytes, size_t length,
                                  dn_pjrt_program *program, dunlin_error *error);
void dn_pjrt_program_free(const dn_pjrt_client *client, dn_pjrt_program *program);

/* What a run takes beside its arguments and results. */
dunlin_status dn_pjrt_scratch(const dn_pjrt_client *client, const dn_pjrt_program *program,
                              size_t *bytes, dunlin_error *error);

/* These start the program and return. A donated argument must still be dropped. */
dunlin_status dn_pjrt_run_on(const dn_pjrt_client *client, const dn_pjrt_program *program,
                             size_t device, dn_pjrt_buffer **arguments, size_t argument_count,
                             dn_pjrt_buffer **results, dunlin_error *error);
/* Each device has a list of arguments, one of results, and unless `done` is NULL an event. */
dunlin_status dn_pjrt_run(const dn_pjrt_client *client, const dn_pjrt_program *program,
                          dn_pjrt_buffer **const *arguments, size_t argument_count,
                          dn_pjrt_buffer **const *results, dn_pjrt_event **done,
                          dunlin_error *error);

/* Compiles for NVIDIA cards that need not be there, described by a GpuTargetConfigProto in text. */
dunlin_status dn_pjrt_cross_compile(const char *plugin, const char *target, size_t devices,
                                    const char *text, size_t *scratch_bytes, dunlin_error *error);

#endif
