/* The images of a prompt: where their rows go, and what that means for keys, spans and RoPE. */
#ifndef DUNLIN_ENGINE_SCHEDULING_IMAGES_H
#define DUNLIN_ENGINE_SCHEDULING_IMAGES_H

#include "cache/pages.h"
#include "image/tiling.h"
#include "model/step.h"

/* A tower's output for one image. */
typedef struct dn_image_rows {
    dn_page_key key;
    size_t bytes, holders;
    struct dn_image_rows *older, *newer, *next_alike;
    float values[];
} dn_image_rows;

typedef struct {
    dn_image file;
    dn_image_tiling tiling;
    size_t message, part; /* where the chat has it */
    dn_page_key key;      /* of the prompt's salt, the pixels and the tiling */
    size_t end;           /* of its last tile in the prompt */
    dn_image_rows *rows;  /* held while a choice is yet to run them; the step thread's */
} dn_prompt_image;

/* A tile's tokens, which follow each other. */
typedef struct {
    size_t first, end;
    size_t image, tile;
    size_t coordinate; /* of the first */
} dn_tile_place;

typedef struct {
    dn_prompt_image *items;
    size_t count, capacity;
    dn_tile_place *tiles;
    size_t tile_count;
    int32_t token;
    bool sees_ahead; /* so a tile is a span of its own */
    double turn;     /* when the tower last began one of them */
} dn_prompt_images;

void dn_images_free(dn_prompt_images *images);

size_t dn_count_token(const int32_t *tokens, size_t length, int32_t token);
/* Finds the tiles among a prompt's tokens, and drops the images that truncation cut off: those
 * among the `skipped` tokens at its start, and any after it. */
dunlin_status dn_images_place(dn_prompt_images *images, const int32_t *tokens, size_t length,
                              const int32_t *skipped, size_t skipped_count, dunlin_error *error);

/* The rest take NULL for a prompt without images. */

/* Whether all rows from the position on are held. */
bool dn_images_ready(const dn_prompt_images *images, size_t position);
/* Extends the key of the page that starts at `first`. */
dn_page_key dn_images_extend_key(const dn_prompt_images *images, dn_page_key key, size_t first);
/* The most tokens of a span from the position, and whether it must have them all. */
size_t dn_images_longest_span(const dn_prompt_images *images, size_t position, bool *is_whole);
/* Gives a span whose tokens are in the step its images' rows, each of `width`, and its sight and
 * coordinates. */
void dn_images_fill_span(const dn_prompt_images *images, size_t width, dn_span *span,
                         dn_step *step);

#endif
