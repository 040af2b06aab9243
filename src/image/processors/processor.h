/* What transformers' image processors decide: an image's sizes and tiles, and the text that stands
 * for it in a prompt. */
#ifndef DUNLIN_IMAGE_PROCESSORS_PROCESSOR_H
#define DUNLIN_IMAGE_PROCESSORS_PROCESSOR_H

#include "image/processors/kind.h"

bool dn_has_processor(const char *folder);
/* From processor_config.json or preprocessor_config.json. Without either it is
 * DUNLIN_ERROR_NOT_FOUND. */
dunlin_status dn_processor_load(dn_processor *processor, const dn_image_intake *intake,
                                const char *folder, dunlin_error *error);
/* By mm_processor_kwargs, which may be NULL. */
dunlin_status dn_processor_adjust(dn_processor *processor, json_object *kwargs,
                                  dunlin_error *error);
/* Of a tile, under these settings or any of Gemma 4's. */
size_t dn_processor_most_tokens(const dn_processor *processor);

dunlin_status dn_processor_tile(const dn_processor *processor, dn_extent image,
                                dn_image_tiling *tiling, dunlin_error *error);
void dn_processor_spell(const dn_processor *processor, const dn_image_tiling *tiling,
                        const dn_image_spelling *spelling, dn_buffer *text);

#endif
