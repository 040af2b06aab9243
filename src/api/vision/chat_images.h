/* A chat's images, from their URLs to a request's prompt. */
#ifndef DUNLIN_API_VISION_CHAT_IMAGES_H
#define DUNLIN_API_VISION_CHAT_IMAGES_H

#include "api/model.h"
#include "text/chat_images.h"

/* It points into itself. */
typedef struct {
    const dunlin_model *model;
    json_object *kwargs;
    char placeholder[DN_PLACEHOLDER_BYTES];
    dn_chat_sight sight;
    dn_prompt_images *images; /* NULL without any; for dn_images_free */
    size_t tokens;
} dn_image_reader;

/* For dn_chat_to_tokens, which then reads the images' headers. */
const dn_chat_sight *dn_image_reader_start(dn_image_reader *reader, const dunlin_model *model,
                                           json_object *chat);
/* Checks that the prompt has just their tokens. */
dunlin_status dn_image_reader_finish(const dn_image_reader *reader, const dunlin_prompt *prompt,
                                     dunlin_error *error);

/* Gives a prompt's images their keys. That decodes each file that is new, and so finds damage. */
dunlin_status dn_identify_images(dunlin_model *model, dn_prompt *prompt, dunlin_error *error);

#endif
