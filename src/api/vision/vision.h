/* A model's tower and processor, from its files to its executor. Whatever keeps a model from seeing
 * leaves it serving text, and is told to whoever sends an image. */
#ifndef DUNLIN_API_VISION_VISION_H
#define DUNLIN_API_VISION_VISION_H

#include "api/plan/plan.h"
#include "engine/vision/job.h"
#include "image/processors/processor.h"

enum { DN_KNOWN_FILES = 1024, DN_PLACEHOLDER_BYTES = 64 };

typedef struct {
    dunlin_error refusal; /* why it does not see; its status is DUNLIN_OK if it does */
    bool is_drawn;        /* so that only a device or the tokenizer can still refuse */
    dn_blueprint blueprint;
    dn_processor processor;
    dn_executor_setup setup;
    dn_footprint footprint;
    dn_profile profile;
    dn_executor *executor; /* on the CPU, NULL until the first image */
    dn_page_key stamp;     /* of the checkpoint's files, when it was drawn */

    /* The digests of files' pixels, by those of their bytes, so that a file is decoded once. */
    pthread_mutex_t lock;
    struct {
        dn_page_key file, pixels;
    } known[DN_KNOWN_FILES];
    atomic_bool decodes_large_image;
} dn_vision;

static inline bool dn_has_sight(const dn_vision *vision)
{
    return vision->refusal.status == DUNLIN_OK;
}

void dn_vision_init(dn_vision *vision);
/* Before the device is detached. */
void dn_vision_free(dn_vision *vision);

/* Each time that the decoder has been drawn, which this changes to take images. */
dunlin_status dn_vision_draw(dn_vision *vision, dn_checkpoint *target, const dn_options *options,
                             dunlin_error *error);
/* In place of dn_plan_make, for rank 0: the same beside the tower, if that fits. */
dunlin_status dn_vision_plan(dn_vision *vision, dn_plan *plan, dn_device *device,
                             const dn_checkpoint *target, const dn_checkpoint *draft,
                             const dn_options *options, dunlin_error *error);
/* The opening check. */
dunlin_status dn_vision_check(dn_vision *vision, dunlin_error *error);
/* Once the decoder and the tokenizer, which may be NULL, are loaded. */
dunlin_status dn_vision_load(dn_vision *vision, const dn_tokenizer *tokenizer, dn_pool *pool,
                             dunlin_error *error);
/* Whether that has been done for a model that sees, which it is only on rank 0. */
static inline bool dn_runs_tower(const dn_vision *vision)
{
    return dn_has_sight(vision) && vision->setup.pool;
}

dn_tower_setup dn_vision_tower(dn_vision *vision, const dn_plan *plan, const dn_options *options);
/* Members of the report, each with a comma after it. */
void dn_vision_describe(const dn_vision *vision, const dn_options *options, dn_buffer *out);

#endif
