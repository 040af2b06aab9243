#include "api/vision/vision.h"

#include "api/check/opening.h"
#include "api/device.h"
#include "base/log.h"
#include "families/towers/towers.h"

#include <math.h>

enum {
    WORK_SHARE = 4,   /* of the memory beside all weights, that the tower's work space may take */
    CACHE_SHARE = 32, /* of the host's memory, for the tower's outputs */
    MOST_CACHE_BYTES = 1 << 30
};

void dn_vision_init(dn_vision *vision)
{
    pthread_mutex_init(&vision->lock, NULL);
    vision->refusal.status = DUNLIN_ERROR_NOT_FOUND;
}

void dn_vision_free(dn_vision *vision)
{
    if (vision->executor)
        vision->executor->kind->close(vision->executor);
    dn_blueprint_free(&vision->blueprint);
    pthread_mutex_destroy(&vision->lock);
}

/* Takes the status of something that wrote to the refusal. Only want of memory stops the model. */
static dunlin_status go_on(dn_vision *vision, dunlin_status status, dunlin_error *error)
{
    vision->refusal.status = status;
    if (status == DUNLIN_ERROR_MEMORY || status == DUNLIN_ERROR_STOPPED)
        return dn_fail(error, status, "%s", vision->refusal.message);
    return DUNLIN_OK;
}

static dn_page_key stamp_of(const dn_vision *vision)
{
    dn_page_key stamp = {0};
    dn_stamp_tensors(&stamp, vision->blueprint.tensors);
    return stamp;
}

static dunlin_status draw(dn_vision *vision, dn_checkpoint *target, const dn_options *options,
                          dunlin_error *error)
{
    dn_blueprint *tower = &vision->blueprint, *decoder = &target->blueprint;
    const char *folder = dn_source_folder(target->source);
    dn_image_intake intake;
    DN_TRY(dn_require_tower(decoder, error));
    if (!decoder->model.head)
        return dn_fail(error, DUNLIN_ERROR_NOT_FOUND, "it pools only text");
    if (!options->most_images)
        return dn_fail(error, DUNLIN_ERROR_NOT_FOUND,
                       "it was opened with language_model_only, or a limit_mm_per_prompt of 0");
    if (!dn_has_processor(folder))
        return dn_fail(error, DUNLIN_ERROR_NOT_FOUND, "it has no preprocessor_config.json");
    DN_TRY(dn_blueprint_draw_tower(tower, decoder, &intake, error));
    vision->stamp = stamp_of(vision);
    DN_TRY(dn_processor_load(&vision->processor, &intake, folder, error));
    if (decoder->tensors)
        DN_TRY(dn_weights_match(tower, &target->quantization, error));
    else if (options->dummy)
        dn_weights_randomize(tower, options->seed);
    else
        dn_weights_presume_bf16(tower);
    return dn_blueprint_attach_tower(decoder, tower, &vision->processor.intake, error);
}

dunlin_status dn_vision_draw(dn_vision *vision, dn_checkpoint *target, const dn_options *options,
                             dunlin_error *error)
{
    dn_blueprint_free(&vision->blueprint);
    DN_TRY(go_on(vision, draw(vision, target, options, &vision->refusal), error));
    vision->is_drawn = dn_has_sight(vision);
    if (!vision->is_drawn)
        return DUNLIN_OK;
    if (vision->processor.intake.sees_ahead)
        target->blueprint.longest_tile = dn_processor_most_tokens(&vision->processor);
    return dn_processor_adjust(&vision->processor, options->processor_kwargs, error);
}

static void set_limits(dn_vision *vision, size_t tokens)
{
    size_t patches = tokens * vision->blueprint.model.encoding.merged;
    size_t side = vision->processor.intake.patching.window;
    /* Windows at the edges are smaller, and a tile may be 200 times as long as it is wide. */
    size_t windows =
        side ? tokens / (side * side) + (size_t)(16 * sqrt((double)tokens)) / side + 2 : 1;
    vision->setup.limits = (dn_step_limits){patches, dn_min(windows, tokens), patches};
    vision->setup.pages = dn_pages_for(patches);
}

static size_t work_bytes(const dn_vision *vision)
{
    return dn_size_sum(vision->footprint.work_bytes,
                       dn_size_product(vision->setup.pages, vision->footprint.page_bytes));
}

/* The tower is never quantised at load. Where tiles differ in size, the largest that it takes is
 * lowered to the context, and until its work space is a small part of the memory. */
static dunlin_status size_tower(dn_vision *vision, const dn_plan *plan, dunlin_error *error)
{
    const dn_executor_setup *decoder = &plan->executor;
    dn_model_setup model = decoder->models[DN_TARGET];
    model.model = &vision->blueprint.model;
    model.conversion.quantize = DN_AS_STORED;
    model.origin = (dn_weight_origin){0};
    model.kv_type = model.dtype == DN_DTYPE_FLOAT32 ? DN_F32 : DN_BF16;
    vision->setup = (dn_executor_setup){.device = decoder->device,
                                        .models = {model},
                                        .mesh = DN_ONE_RANK,
                                        .threads = decoder->threads};
    bool is_fixed = vision->processor.intake.patching.tile;
    size_t tokens = dn_processor_most_tokens(&vision->processor);
    for (tokens = is_fixed ? tokens : dn_min(tokens, decoder->limits.length);; tokens /= 2) {
        set_limits(vision, tokens);
        vision->footprint = (dn_footprint){0};
        DN_TRY(decoder->device->kind->plan(&vision->setup, &vision->footprint, error));
        size_t weights =
            dn_size_sum(dn_plan_held_bytes(plan), vision->footprint.weight_bytes[DN_TARGET]);
        if (is_fixed || tokens == 1 || weights >= plan->available_bytes ||
            work_bytes(vision) <= (plan->available_bytes - weights) / WORK_SHARE)
            return DUNLIN_OK;
    }
}

dunlin_status dn_vision_plan(dn_vision *vision, dn_plan *plan, dn_device *device,
                             const dn_checkpoint *target, const dn_checkpoint *draft,
                             const dn_options *options, dunlin_error *error)
{
    plan->tower_bytes = 0;
    /* Another device may have refused it. */
    if (vision->is_drawn)
        vision->refusal.status = DUNLIN_OK;
    DN_TRY(dn_plan_make(plan, device, target, draft, options, 0, error));
    if (dn_has_sight(vision))
        DN_TRY(go_on(vision, size_tower(vision, plan, &vision->refusal), error));
    if (!dn_has_sight(vision))
        return DUNLIN_OK;
    dn_plan alone = *plan;
    plan->tower_bytes = dn_size_sum(vision->footprint.weight_bytes[DN_TARGET], work_bytes(vision));
    DN_TRY(dn_plan_make(plan, device, target, draft, options, 0, error));
    if (plan->shortage.status == DUNLIN_OK || alone.shortage.status != DUNLIN_OK)
        return DUNLIN_OK;
    dn_error_set(&vision->refusal, DUNLIN_ERROR_UNSUPPORTED, NULL,
                 "its tower needs %.2f GB more, and with that %s", (double)plan->tower_bytes / 1e9,
                 plan->shortage.message);
    *plan = alone;
    return DUNLIN_OK;
}

dunlin_status dn_vision_check(dn_vision *vision, dunlin_error *error)
{
    dn_device *device = vision->setup.device; /* only rank 0 has planned it */
    return dn_has_sight(vision) && device ? dn_opening_check(device, &vision->setup, error)
                                          : DUNLIN_OK;
}

static dunlin_status open_executor(dn_vision *vision, dunlin_error *error)
{
    dn_executor *executor = NULL;
    dunlin_status status = vision->setup.device->kind->open(&vision->setup, &executor, error);
    dn_page_key stamp = stamp_of(vision);
    /* The decoder has been read long before, and the two must be of one checkpoint. */
    if (memcmp(&stamp, &vision->stamp, sizeof stamp) != 0)
        status = dn_fail(error, DUNLIN_ERROR_IO,
                         "the model's files were overwritten before its first image; start it "
                         "again, or call reload_weights");
    if (status == DUNLIN_OK)
        vision->executor = executor;
    else if (executor)
        executor->kind->close(executor);
    return status;
}

static dunlin_status check_tokens(const dn_image_intake *intake, const dn_tokenizer *tokenizer,
                                  dunlin_error *error)
{
    if (!tokenizer)
        return dn_fail(error, DUNLIN_ERROR_NOT_FOUND, "it has no tokenizer");
    int32_t tokens[] = {intake->token, intake->placeholder};
    for (size_t i = 0; i < DN_COUNT(tokens); i++) {
        size_t length;
        dn_token_bytes(tokenizer, tokens[i], &length);
        if (length == 0 || length >= DN_PLACEHOLDER_BYTES)
            return dn_fail(error, DUNLIN_ERROR_INVALID,
                           "its tokenizer lacks the token %d, which config.json has for images",
                           tokens[i]);
    }
    return DUNLIN_OK;
}

dunlin_status dn_vision_load(dn_vision *vision, const dn_tokenizer *tokenizer, dn_pool *pool,
                             dunlin_error *error)
{
    if (dn_has_sight(vision))
        DN_TRY(go_on(vision, check_tokens(&vision->processor.intake, tokenizer, &vision->refusal),
                     error));
    if (!dn_has_sight(vision)) {
        if (vision->refusal.status != DUNLIN_ERROR_NOT_FOUND)
            dn_log(DUNLIN_LOG_WARNING, "taking no images: %s", vision->refusal.message);
        return DUNLIN_OK;
    }
    vision->setup.pool = pool;
    vision->setup.profile = &vision->profile;
    return dn_device_is_cpu(vision->setup.device) ? DUNLIN_OK : open_executor(vision, error);
}

/* The pool is busy with the decoder's steps. */
static dunlin_status open_beside_steps(void *context, dn_executor **executor, dunlin_error *error)
{
    dn_vision *vision = context;
    dn_pool_work_alone(true);
    dunlin_status status = vision->executor ? DUNLIN_OK : open_executor(vision, error);
    dn_pool_work_alone(false);
    *executor = vision->executor;
    return status;
}

dn_tower_setup dn_vision_tower(dn_vision *vision, const dn_plan *plan, const dn_options *options)
{
    return (dn_tower_setup){dn_has_sight(vision) ? &vision->blueprint.model : NULL,
                            dn_min(plan->machine.memory_bytes / CACHE_SHARE, MOST_CACHE_BYTES),
                            options->prefix_caching, open_beside_steps, vision};
}

void dn_vision_describe(const dn_vision *vision, const dn_options *options, dn_buffer *out)
{
    bool sees = dn_has_sight(vision);
    dn_buffer_printf(out, "\"max_images\":%zu,\"tower_layers\":%zu,\"tower_weight_bytes\":%zu,",
                     sees ? options->most_images : 0,
                     sees ? vision->blueprint.model.layer_count : 0,
                     sees ? vision->footprint.weight_bytes[DN_TARGET] : 0);
    dn_buffer_append_text(out, "\"images_refusal\":");
    dn_json_append_string(out, sees ? NULL : vision->refusal.message);
    dn_buffer_append_byte(out, ',');
}
