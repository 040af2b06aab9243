/* Idefics3 and SmolVLM: the image is stretched to whole tiles, and a small copy of it comes last.
 */
#include "image/processors/kind.h"

enum { LONGEST_SIDE = 4096 };

static void read_settings(dn_processor *processor, dn_fields *fields)
{
    processor->splits = dn_field_bool(fields, "do_image_splitting", processor->splits);
    processor->longest_edge =
        dn_read_setting(fields, "size", "longest_edge", processor->longest_edge, DN_MAX_IMAGE_SIDE);
    json_object *size = dn_json_get(fields->object, "size");
    if (size && !dn_json_get(size, "longest_edge"))
        dn_fields_reject(fields, "size", "an object with a longest_edge", size);
    dn_require_setting(fields, "max_image_size", "longest_edge", processor->intake.patching.tile);
}

/* The shorter side is rounded down, in the floats that transformers uses, and then up to a
 * multiple. */
static dn_extent with_longest(dn_extent from, size_t longest, size_t multiple)
{
    double ratio = (double)from.width / from.height;
    bool is_wide = from.width >= from.height;
    size_t other = (size_t)(is_wide ? (double)longest / ratio : (double)longest * ratio);
    other = dn_max(dn_round_up(other, multiple), 1);
    return is_wide ? (dn_extent){(uint32_t)longest, (uint32_t)other}
                   : (dn_extent){(uint32_t)other, (uint32_t)longest};
}

static size_t longer_side(dn_extent size)
{
    return dn_max(size.width, size.height);
}

static dunlin_status tile(const dn_processor *processor, dn_extent image, dn_image_tiling *tiling,
                          dunlin_error *error)
{
    (void)error;
    size_t side = tiling->tile.width;
    dn_extent size = image;
    if (processor->resizes) {
        size = with_longest(image, processor->longest_edge, 2);
        if (longer_side(size) > LONGEST_SIDE)
            size = with_longest(size, LONGEST_SIDE, 1);
        dn_add_view(tiling, image, size, false);
    }
    if (processor->splits && longer_side(size) > side) {
        size = with_longest(size, dn_round_up(longer_side(size), side), side);
        size = (dn_extent){(uint32_t)dn_max(size.width, side), (uint32_t)dn_max(size.height, side)};
        dn_add_view(tiling, image, size, true);
    }
    dn_add_view(tiling, image, tiling->tile, true);
    return DUNLIN_OK;
}

static void spell(const dn_image_tiling *tiling, const dn_image_spelling *spelling, dn_buffer *text)
{
    static const char around[] = "<fake_token_around_image>";
    if (dn_tiling_tiles(tiling) > 1) {
        dn_extent size = tiling->views[tiling->view_count - 2].size;
        for (uint32_t row = 1; row <= size.height / tiling->tile.height; row++) {
            for (uint32_t column = 1; column <= size.width / tiling->tile.width; column++) {
                dn_buffer_printf(text, "%s<row_%u_col_%u>", around, row, column);
                dn_spell_tile(tiling, spelling, text);
            }
            dn_buffer_append_byte(text, '\n');
        }
        dn_buffer_append_byte(text, '\n');
    }
    dn_buffer_printf(text, "%s<global-img>", around);
    dn_spell_tile(tiling, spelling, text);
    dn_buffer_append_text(text, around);
}

const dn_processor_methods dn_idefics3_processor = {
    {DN_USUAL_PROCESSING, DN_AROUND_HALF, .resampling = DN_LANCZOS, .splits = true,
     .longest_edge = 1456},
    "size, do_image_splitting, max_image_size",
    read_settings,
    tile,
    spell,
};
