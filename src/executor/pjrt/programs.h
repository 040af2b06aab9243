/* All the programs of an executor. Equal texts are one program, and each comes from the cache on
 * disk or is compiled. */
#ifndef DUNLIN_EXECUTOR_PJRT_PROGRAMS_H
#define DUNLIN_EXECUTOR_PJRT_PROGRAMS_H

#include "executor/pjrt/plugin/disk_cache.h"
#include "executor/pjrt/plugin/program.h"

typedef struct {
    const dn_pjrt_client *client;
    size_t threads;
    dn_disk_cache cache;
    char *surroundings; /* all that an executable depends on, but for its text and options */
    struct dn_listed_program **list;
    size_t count, capacity, built;
} dn_programs;

/* Close them also after a failure. */
dunlin_status dn_programs_open(const dn_pjrt_client *client, size_t threads, dn_programs *programs,
                               dunlin_error *error);
void dn_programs_close(dn_programs *programs);

/* Takes `text`, where NULL stands for a lack of memory. The program can run after the next build.
 */
dunlin_status dn_programs_add(dn_programs *programs, char *text, dn_placement placement,
                              const dn_pjrt_program **program, dunlin_error *error);
/* Works on several threads, and reports progress if it compiles for more than a moment. */
dunlin_status dn_programs_build(dn_programs *programs, dunlin_error *error);
/* The most of any built program that the plug-in can size. */
size_t dn_programs_scratch(const dn_programs *programs);

#endif
