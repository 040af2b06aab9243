/* How a chat's images get into its prompt. A template writes one placeholder for each, and the
 * model's processor says what stands in its place. */
#ifndef DUNLIN_TEXT_CHAT_IMAGES_H
#define DUNLIN_TEXT_CHAT_IMAGES_H

#include "base/json.h"
#include "base/span.h"

typedef struct {
    dn_text_span url;     /* borrowed from the chat's JSON */
    size_t message, part; /* messages[message].content[part] */
} dn_chat_image;

typedef struct {
    const char *placeholder; /* such as <image>, <|image_pad|> or <start_of_image> */
    size_t most_images;
    /* Appends the text that replaces the image's placeholder, in which special tokens count. Called
     * once for each image, in the prompt's order, after all else in the chat has been checked. The
     * caller puts the image's place before the message of a failure. */
    dunlin_status (*expand)(void *context, const dn_chat_image *image, dn_buffer *text,
                            dunlin_error *error);
    void *context;
    const char *refusal; /* or NULL: why `most_images` is 0. Then nothing else is set */
} dn_chat_sight;

/* Whether a part of a message's content is an image, in OpenAI's or transformers' form. */
bool dn_is_image_part(const json_object *part);
/* What such a part gives as its URL, or NULL. */
json_object *dn_image_part_url(const json_object *part);

/* Puts the image's place before the error's message, and sets its field. */
void dn_chat_image_blame(const dn_chat_image *image, dunlin_error *error);

#endif
