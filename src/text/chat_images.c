#include "text/chat_images.h"

#include "base/words.h"

#include <stdio.h>

bool dn_is_image_part(const json_object *part)
{
    const char *type = dn_json_text(part, "type");
    return type ? dn_among("image_url|input_image|image", type)
                : dn_json_get(part, "image_url") != NULL;
}

json_object *dn_image_part_url(const json_object *part)
{
    static const char *const keys[] = {"image_url", "url", "image"};
    for (size_t i = 0; i < DN_COUNT(keys); i++) {
        json_object *given = dn_json_get(part, keys[i]);
        if (given)
            return json_object_is_type(given, json_type_object) ? dn_json_get(given, "url") : given;
    }
    return NULL;
}

void dn_chat_image_blame(const dn_chat_image *image, dunlin_error *error)
{
    if (!error)
        return;
    dn_error_prefix(error, "messages[%zu].content[%zu]", image->message, image->part);
    snprintf(error->field, sizeof error->field, "messages");
}
