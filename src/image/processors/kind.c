#include "image/processors/kind.h"

size_t dn_read_setting(dn_fields *fields, const char *within, const char *key, size_t fallback,
                       size_t most)
{
    const json_object *whole = fields->object;
    bool was_sound = fields->status == DUNLIN_OK;
    if (within)
        fields->object = dn_field_object(fields, within);
    int64_t value = dn_field_integer(fields, key, (int64_t)fallback, 1, (int64_t)most);
    if (within && fields->object && was_sound && fields->status != DUNLIN_OK)
        dn_error_prefix(fields->error, "%s", within);
    fields->object = whole;
    return (size_t)value;
}

void dn_require_setting(dn_fields *fields, const char *within, const char *key, size_t wanted)
{
    size_t found = dn_read_setting(fields, within, key, wanted, INT32_MAX);
    if (found != wanted)
        dn_fields_fail(fields, within ? within : key, "%s%s%s is %zu, but the model takes only %zu",
                       within ? within : "", within ? "." : "", key, found, wanted);
}

dn_view *dn_add_view(dn_image_tiling *tiling, dn_extent image, dn_extent size, bool is_shown)
{
    uint32_t count = tiling->view_count++;
    tiling->views[count] = (dn_view){.source = count,
                                     .crop = count ? tiling->views[count - 1].size : image,
                                     .size = size,
                                     .is_shown = is_shown};
    return &tiling->views[count];
}

void dn_spell_tile(const dn_image_tiling *tiling, const dn_image_spelling *spelling,
                   dn_buffer *text)
{
    for (size_t left = dn_tiling_tile_tokens(tiling); left > 0; left--)
        dn_buffer_append(text, spelling->token.data, spelling->token.length);
}
