/* Qwen's: one tile of about the image's shape, within a least and a most of pixels. */
#include "image/processors/kind.h"

#include <math.h>

enum { LONGEST_RATIO = 200 };

static size_t read_pixels(dn_fields *fields, const char *key, const char *edge, size_t pixels)
{
    pixels = dn_read_setting(fields, "size", key, pixels, INT32_MAX);
    pixels = dn_read_setting(fields, "size", edge, pixels, INT32_MAX);
    return dn_read_setting(fields, NULL, key, pixels, INT32_MAX);
}

static void read_settings(dn_processor *processor, dn_fields *fields)
{
    const dn_patching *patching = &processor->intake.patching;
    processor->least_pixels =
        read_pixels(fields, "min_pixels", "shortest_edge", processor->least_pixels);
    processor->most_pixels =
        read_pixels(fields, "max_pixels", "longest_edge", processor->most_pixels);
    dn_require_setting(fields, NULL, "patch_size", patching->patch);
    dn_require_setting(fields, NULL, "merge_size", patching->merge);
    dn_require_setting(fields, NULL, "temporal_patch_size", patching->frames);
}

static dunlin_status tile(const dn_processor *processor, dn_extent image, dn_image_tiling *tiling,
                          dunlin_error *error)
{
    if (!processor->resizes) {
        dn_add_view(tiling, image, image, true);
        return DUNLIN_OK;
    }
    double width = image.width, height = image.height;
    if (fmax(width, height) / fmin(width, height) > LONGEST_RATIO)
        return dn_fail_field(error, NULL,
                             "it is %u by %u pixels, and this model takes no image that is over %d "
                             "times as long as it is wide",
                             image.width, image.height, LONGEST_RATIO);
    double side = tiling->patching.patch * tiling->patching.merge;
    double least = (double)processor->least_pixels, most = (double)processor->most_pixels;
    double across = rint(width / side), down = rint(height / side);
    if (across * down * side * side > most) {
        double excess = sqrt(height * width / most);
        across = fmax(floor(width / excess / side), 1);
        down = fmax(floor(height / excess / side), 1);
    } else if (across * down * side * side < least) {
        double growth = sqrt(least / (height * width));
        across = ceil(width * growth / side);
        down = ceil(height * growth / side);
    }
    dn_add_view(tiling, image, (dn_extent){(uint32_t)(across * side), (uint32_t)(down * side)},
                true);
    return DUNLIN_OK;
}

const dn_processor_methods dn_qwen_processor = {
    {DN_USUAL_PROCESSING, .resampling = DN_BICUBIC, .normalizes = true,
     .mean = {0.48145466, 0.4578275, 0.40821073}, .deviation = {0.26862954, 0.26130258, 0.27577711},
     .least_pixels = 3136, .most_pixels = 1003520},
    "min_pixels, max_pixels, size",
    read_settings,
    tile,
    dn_spell_tile,
};
