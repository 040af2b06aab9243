/* A processor's settings, and what each kind's file fills in and is written with. */
#ifndef DUNLIN_IMAGE_PROCESSORS_KIND_H
#define DUNLIN_IMAGE_PROCESSORS_KIND_H

#include "base/json.h"
#include "image/resize.h"
#include "image/tiling.h"

/* It owns nothing, so a request adjusts a copy. */
typedef struct {
    dn_image_intake intake;
    uint32_t resampling;
    bool resizes, rescales, normalizes;
    double rescale_factor, mean[DN_COLOURS], deviation[DN_COLOURS];

    /* Each kind has some of these. */
    bool splits;
    size_t longest_edge;
    size_t least_pixels, most_pixels;
    size_t least_crop, most_crops;
    double least_ratio;
    size_t most_tokens;
} dn_processor;

/* The texts of the intake's tokens. */
typedef struct {
    dn_text_span token, opening, closing;
} dn_image_spelling;

typedef struct {
    dn_processor defaults;
    const char *keys; /* that `read` knows, as "a, b" */
    /* What is absent stays as it is. */
    void (*read)(dn_processor *processor, dn_fields *fields);
    /* Adds the views. The tile is already the tower's, if that has only one size. */
    dunlin_status (*tile)(const dn_processor *processor, dn_extent image, dn_image_tiling *tiling,
                          dunlin_error *error);
    void (*spell)(const dn_image_tiling *tiling, const dn_image_spelling *spelling,
                  dn_buffer *text);
} dn_processor_methods;

extern const dn_processor_methods dn_idefics3_processor, dn_qwen_processor, dn_gemma3_processor,
    dn_gemma4_processor;

enum { DN_MOST_SOFT_TOKENS = 1120 };

#define DN_USUAL_PROCESSING .resizes = true, .rescales = true, .rescale_factor = 1.0 / 255
#define DN_AROUND_HALF .normalizes = true, .mean = {0.5, 0.5, 0.5}, .deviation = {0.5, 0.5, 0.5}

/* `key`, or with `within` that member's. */
size_t dn_read_setting(dn_fields *fields, const char *within, const char *key, size_t fallback,
                       size_t most);
/* Refuses the setting unless it is absent or the tower's. */
void dn_require_setting(dn_fields *fields, const char *within, const char *key, size_t wanted);

/* Of all of the last view, or without one of the image. */
dn_view *dn_add_view(dn_image_tiling *tiling, dn_extent image, dn_extent size, bool is_shown);
/* A tile's tokens. */
void dn_spell_tile(const dn_image_tiling *tiling, const dn_image_spelling *spelling,
                   dn_buffer *text);

#endif
