/* How a tower takes pixels, and how a prompt shows where its rows go. A *tile* is a rectangle of
 * pixels whose patches attend to each other. */
#ifndef DUNLIN_MODEL_PATCHING_H
#define DUNLIN_MODEL_PATCHING_H

#include "base/numbers.h"

/* What a patch looks up. Its coordinates are always its row, its column and 0. */
typedef enum {
    DN_NO_PLACES,
    DN_PLACE_IN_TILE,  /* its number, row by row */
    DN_PLACE_BETWEEN,  /* the four nearest of a square grid that is stretched over the tile */
    DN_PLACE_EACH_AXIS /* its column in one table, and its row in another */
} dn_patch_places;

/* It is hashed, so it has no padding. */
typedef struct {
    uint32_t patch;  /* pixels on a side */
    uint32_t merge;  /* patches on a side of a token */
    uint32_t window; /* tokens on a side of a span; 0: a tile is one */
    uint32_t tile;   /* pixels on a side; 0: any whole number of tokens */
    uint32_t frames; /* a patch is [colour][frame][row][column], with the same pixels in each */
    uint32_t colours_last; /* or else [row][column][colour] */
    uint32_t is_centred;   /* a value x becomes 2x - 1 */
    uint32_t places;       /* a dn_patch_places */
    uint32_t grid;         /* places on a side */
} dn_patching;

typedef enum {
    DN_IDEFICS3_PROCESSOR,
    DN_QWEN_PROCESSOR,
    DN_GEMMA3_PROCESSOR,
    DN_GEMMA4_PROCESSOR
} dn_processor_kind;

/* What config.json says of a model's images. */
typedef struct {
    dn_processor_kind processor;
    dn_patching patching;
    int32_t token;            /* stands for each row of an image */
    int32_t placeholder;      /* what a chat template writes for an image */
    int32_t opening, closing; /* around Gemma's rows */
    bool sees_ahead;          /* some layers let a tile's tokens see all of it */
} dn_image_intake;

#endif
