/* Gemma 3 squeezes an image into one square tile, and if asked adds crops along its longer side.
 * Gemma 4 keeps its shape, in as many tokens as are allowed. */
#include "image/processors/kind.h"

#include <math.h>

static void read_gemma3(dn_processor *processor, dn_fields *fields)
{
    dn_require_setting(fields, "size", "height", processor->intake.patching.tile);
    dn_require_setting(fields, "size", "width", processor->intake.patching.tile);
    processor->splits = dn_field_bool(fields, "do_pan_and_scan", processor->splits);
    processor->least_crop = dn_read_setting(fields, NULL, "pan_and_scan_min_crop_size",
                                            processor->least_crop, DN_MAX_IMAGE_SIDE);
    processor->most_crops = dn_read_setting(fields, NULL, "pan_and_scan_max_num_crops",
                                            processor->most_crops, DN_MAX_VIEWS - 1);
    processor->least_ratio = dn_field_number(fields, "pan_and_scan_min_ratio_to_activate",
                                             processor->least_ratio, 0, 1e6);
}

static void add_crops(const dn_processor *processor, dn_extent image, dn_image_tiling *tiling)
{
    bool is_wide = image.width >= image.height;
    size_t longer = dn_max(image.width, image.height), shorter = dn_min(image.width, image.height);
    double ratio = (double)longer / (double)shorter;
    size_t count = dn_min((size_t)floor(ratio + 0.5), longer / processor->least_crop);
    size_t length = dn_divide_up(longer, dn_min(dn_max(count, 2), processor->most_crops));
    if (ratio < processor->least_ratio || dn_min(length, shorter) < processor->least_crop)
        return;
    for (size_t start = 0; start < longer; start += length) {
        dn_view *view = dn_add_view(tiling, image, tiling->tile, true);
        view->source = 0;
        view->crop = image;
        *(is_wide ? &view->left : &view->top) = (uint32_t)start;
        *(is_wide ? &view->crop.width : &view->crop.height) =
            (uint32_t)dn_min(length, longer - start);
    }
}

static dunlin_status tile_gemma3(const dn_processor *processor, dn_extent image,
                                 dn_image_tiling *tiling, dunlin_error *error)
{
    uint32_t side = tiling->tile.width;
    if (!processor->resizes && !processor->splits && (image.width != side || image.height != side))
        return dn_fail_field(error, NULL, "with do_resize off it must be %u by %u, not %u by %u",
                             side, side, image.width, image.height);
    dn_add_view(tiling, image, tiling->tile, true);
    if (processor->splits)
        add_crops(processor, image, tiling);
    return DUNLIN_OK;
}

static void spell_enclosed(const dn_image_tiling *tiling, const dn_image_spelling *spelling,
                           dn_buffer *text)
{
    dn_buffer_append(text, spelling->opening.data, spelling->opening.length);
    dn_spell_tile(tiling, spelling, text);
    dn_buffer_append(text, spelling->closing.data, spelling->closing.length);
}

static void spell_gemma3(const dn_image_tiling *tiling, const dn_image_spelling *spelling,
                         dn_buffer *text)
{
    for (size_t i = 0; i < tiling->view_count; i++) {
        if (tiling->view_count > 1)
            dn_buffer_append_text(text, i == 0 ? "Here is the original image "
                                        : i == 1
                                            ? " and here are some crops to help you see better "
                                            : " ");
        dn_buffer_append_text(text, "\n\n");
        spell_enclosed(tiling, spelling, text);
        dn_buffer_append_text(text, "\n\n");
    }
}

const dn_processor_methods dn_gemma3_processor = {
    {DN_USUAL_PROCESSING, DN_AROUND_HALF, .resampling = DN_BILINEAR, .least_crop = 256,
     .most_crops = 4, .least_ratio = 1.2},
    "do_pan_and_scan, pan_and_scan_min_crop_size, pan_and_scan_max_num_crops, "
    "pan_and_scan_min_ratio_to_activate, size",
    read_gemma3,
    tile_gemma3,
    spell_gemma3,
};

static void read_gemma4(dn_processor *processor, dn_fields *fields)
{
    static const char key[] = "max_soft_tokens";
    size_t tokens = processor->most_tokens =
        dn_read_setting(fields, NULL, key, processor->most_tokens, INT32_MAX);
    if (tokens < 70 || DN_MOST_SOFT_TOKENS % tokens || tokens % 70)
        dn_fields_fail(fields, key, "%s must be 70, 140, 280, 560 or 1120, not %zu", key, tokens);
    dn_require_setting(fields, NULL, "patch_size", processor->intake.patching.patch);
    dn_require_setting(fields, NULL, "pooling_kernel_size", processor->intake.patching.merge);
}

static dunlin_status tile_gemma4(const dn_processor *processor, dn_extent image,
                                 dn_image_tiling *tiling, dunlin_error *error)
{
    (void)error;
    double side = tiling->patching.patch * tiling->patching.merge;
    double width = image.width, height = image.height, most = (double)processor->most_tokens;
    double factor = sqrt(most * side * side / (height * width));
    double across = floor(factor * width / side), down = floor(factor * height / side);
    if (down == 0) {
        down = 1;
        across = fmin(floor(width / height), most);
    } else if (across == 0) {
        across = 1;
        down = fmin(floor(height / width), most);
    }
    dn_extent size = {(uint32_t)(across * side), (uint32_t)(down * side)};
    dn_add_view(tiling, image, processor->resizes ? size : image, true);
    return DUNLIN_OK;
}

const dn_processor_methods dn_gemma4_processor = {
    {DN_USUAL_PROCESSING, .resampling = DN_BICUBIC, .deviation = {1, 1, 1}, .most_tokens = 280},
    "max_soft_tokens",
    read_gemma4,
    tile_gemma4,
    spell_enclosed,
};
