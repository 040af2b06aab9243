#include "image/processors/processor.h"

#include "base/file.h"
#include "base/words.h"

#include <math.h>

static const dn_processor_methods *methods_of(const dn_processor *processor)
{
    static const dn_processor_methods *const kinds[] = {
        [DN_IDEFICS3_PROCESSOR] = &dn_idefics3_processor,
        [DN_QWEN_PROCESSOR] = &dn_qwen_processor,
        [DN_GEMMA3_PROCESSOR] = &dn_gemma3_processor,
        [DN_GEMMA4_PROCESSOR] = &dn_gemma4_processor,
    };
    return kinds[processor->intake.processor];
}

static void read_colours(dn_fields *fields, const char *key, double least, double *values)
{
    json_object *given = dn_json_get(fields->object, key);
    for (size_t i = 0; given && i < DN_COLOURS; i++) {
        json_object *each =
            dn_json_length(given) == DN_COLOURS ? json_object_array_get_idx(given, i) : given;
        values[i] = json_object_get_double(each);
        bool is_number =
            json_object_is_type(each, json_type_double) || json_object_is_type(each, json_type_int);
        if (!is_number || !(values[i] >= least && values[i] <= 1e6))
            dn_fields_reject(fields, key, least > 0 ? "three positive numbers" : "three numbers",
                             given);
    }
}

static const char SHARED_KEYS[] =
    "resample, do_resize, do_rescale, rescale_factor, do_normalize, image_mean, image_std";

static dunlin_status read_settings(dn_processor *processor, const json_object *settings,
                                   dunlin_error *error)
{
    dn_fields fields = {settings, error};
    processor->resampling = (uint32_t)dn_field_integer(&fields, "resample", processor->resampling,
                                                       DN_LANCZOS, DN_BICUBIC);
    processor->resizes = dn_field_bool(&fields, "do_resize", processor->resizes);
    processor->rescales = dn_field_bool(&fields, "do_rescale", processor->rescales);
    processor->rescale_factor =
        dn_field_number(&fields, "rescale_factor", processor->rescale_factor, 1e-9, 1e6);
    processor->normalizes = dn_field_bool(&fields, "do_normalize", processor->normalizes);
    read_colours(&fields, "image_mean", -1e6, processor->mean);
    read_colours(&fields, "image_std", 1e-9, processor->deviation);
    methods_of(processor)->read(processor, &fields);
    return fields.status;
}

static const char WHOLE_FILE[] = "processor_config.json", OWN_FILE[] = "preprocessor_config.json";

bool dn_has_processor(const char *folder)
{
    return dn_file_exists(folder, WHOLE_FILE) || dn_file_exists(folder, OWN_FILE);
}

/* transformers 5 saves the image processor inside the processor's file, and reads that first. */
dunlin_status dn_processor_load(dn_processor *processor, const dn_image_intake *intake,
                                const char *folder, dunlin_error *error)
{
    processor->intake = *intake;
    *processor = methods_of(processor)->defaults;
    processor->intake = *intake;
    const char *file = WHOLE_FILE;
    json_object *whole = NULL;
    DN_TRY(dn_json_load_optional(folder, file, &whole, error));
    json_object *settings = dn_json_get(whole, "image_processor");
    if (!settings) {
        json_object_put(whole);
        file = OWN_FILE;
        DN_TRY(dn_json_load_optional(folder, file, &whole, error));
        settings = whole;
    }
    if (!settings)
        return dn_fail(error, DUNLIN_ERROR_NOT_FOUND, "it has no %s", file);
    dunlin_status status = read_settings(processor, settings, error);
    if (status != DUNLIN_OK)
        dn_error_prefix(error, "%s", file);
    json_object_put(whole);
    return status;
}

static dunlin_status read_kwargs(dn_processor *processor, json_object *kwargs, dunlin_error *error)
{
    /* These concern only videos, or which class does the work. */
    static const char idle[] = "fps, num_frames, min_frames, max_frames, do_sample_frames, "
                               "videos_kwargs, use_fast, do_convert_rgb, do_pad, images_kwargs";
    const char *own = methods_of(processor)->keys;
    if (!json_object_is_type(kwargs, json_type_object))
        return dn_fail_field(error, NULL, "expected an object, not %.60s", dn_json_shown(kwargs));
    json_object_iter entry;
    json_object_object_foreachC(kwargs, entry)
    {
        if (!dn_is_listed(own, entry.key) && !dn_is_listed(SHARED_KEYS, entry.key) &&
            !dn_is_listed(idle, entry.key))
            return dn_fail_field(error, NULL, "this model's processor has no %.60s; it takes %s",
                                 entry.key, own);
    }
    return read_settings(processor, kwargs, error);
}

dunlin_status dn_processor_adjust(dn_processor *processor, json_object *kwargs, dunlin_error *error)
{
    dunlin_error cause = {0};
    json_object *nested = dn_json_get(kwargs, "images_kwargs");
    if ((kwargs && read_kwargs(processor, kwargs, &cause) != DUNLIN_OK) ||
        (nested && read_kwargs(processor, nested, &cause) != DUNLIN_OK))
        return dn_fail_field(error, "mm_processor_kwargs", "mm_processor_kwargs: %s",
                             cause.message);
    return DUNLIN_OK;
}

size_t dn_processor_most_tokens(const dn_processor *processor)
{
    const dn_patching *patching = &processor->intake.patching;
    size_t side = (size_t)patching->patch * patching->merge, across = patching->tile / side;
    if (patching->tile)
        return across * across;
    if (processor->most_tokens)
        return DN_MOST_SOFT_TOKENS;
    /* Sides are rounded up to reach the least, and a thin image keeps one token across. */
    size_t tokens = dn_max(processor->most_pixels, processor->least_pixels) / (side * side);
    size_t least = processor->least_pixels / (side * side) + 1;
    return dn_max(dn_max(tokens, least + 16 * (size_t)(sqrt((double)least) + 1)),
                  15 * (size_t)(sqrt((double)tokens) + 1));
}

static void set_colours(const dn_processor *processor, dn_image_tiling *tiling)
{
    double factor = processor->rescales ? processor->rescale_factor : 1;
    for (size_t i = 0; i < DN_COLOURS; i++) {
        double mean = processor->normalizes ? processor->mean[i] : 0;
        double deviation = processor->normalizes ? processor->deviation[i] : 1;
        if (tiling->patching.is_centred) {
            deviation /= 2;
            mean += deviation;
        }
        tiling->mean[i] = (float)(mean / factor);
        tiling->deviation[i] = (float)(deviation / factor);
    }
}

dunlin_status dn_processor_tile(const dn_processor *processor, dn_extent image,
                                dn_image_tiling *tiling, dunlin_error *error)
{
    const dn_patching *patching = &processor->intake.patching;
    uint32_t side = patching->patch * patching->merge;
    *tiling = (dn_image_tiling){*patching, processor->resampling,
                                .tile = {patching->tile, patching->tile}};
    set_colours(processor, tiling);
    DN_TRY(methods_of(processor)->tile(processor, image, tiling, error));
    if (patching->tile)
        return DUNLIN_OK;
    dn_extent size = tiling->tile = tiling->views[0].size;
    if (size.width % side || size.height % side)
        return dn_fail_field(error, NULL,
                             "with do_resize off its sides must be multiples of %u, not %u by %u",
                             side, size.width, size.height);
    size_t longest = dn_max(size.width, size.height) / patching->patch;
    if (patching->places == DN_PLACE_EACH_AXIS && longest > patching->grid)
        return dn_fail_field(error, NULL, "it is %zu patches long, and the model takes %u", longest,
                             patching->grid);
    return DUNLIN_OK;
}

void dn_processor_spell(const dn_processor *processor, const dn_image_tiling *tiling,
                        const dn_image_spelling *spelling, dn_buffer *text)
{
    methods_of(processor)->spell(tiling, spelling, text);
}
