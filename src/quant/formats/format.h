/* What a format's file is written with. After a failure these do nothing, so a format reads top to
 * bottom without checks. */
#ifndef DUNLIN_QUANT_FORMATS_FORMAT_H
#define DUNLIN_QUANT_FORMATS_FORMAT_H

#include "quant/quantization.h"

void dn_read_fp8(dn_quantization *quantization);
void dn_read_fbgemm_fp8(dn_quantization *quantization);
void dn_read_awq(dn_quantization *quantization);
void dn_read_gptq(dn_quantization *quantization);
void dn_read_compressed_tensors(dn_quantization *quantization);
void dn_read_mxfp4(dn_quantization *quantization);
void dn_read_modelopt(dn_quantization *quantization);
void dn_read_gguf(dn_quantization *quantization);

/* Reading the config (format.c). */

/* Fails as "`key` is `its value`, which is not supported; Dunlin runs `supported`". */
void dn_unsupported(dn_fields *fields, const char *key, const char *supported);
/* Refuses the member if it is there and not one of `names`, which is "a, b", in any letter case. */
void dn_require_one_of(dn_fields *fields, const char *key, const char *names);
/* `key`, or `older_key` if only that is there. */
const char *dn_either_key(const dn_fields *fields, const char *key, const char *older_key);
/* -1 is DN_WHOLE. */
size_t dn_read_group_size(dn_fields *fields, const char *key, size_t fallback);
/* [rows, columns] or "128x128". Without the member, DN_WHOLE by DN_WHOLE. */
dn_block_shape dn_read_block(dn_fields *fields, const char *key);
/* Item `index` of `list`, the member `key`; "" after a failure. */
const char *dn_read_item(dn_fields *fields, const char *key, json_object *list, size_t index);

/* Describing schemes (format.c). */

#define DN_FLOAT_DTYPES "F32, BF16, F16"
#define DN_ONE_EACH ((dn_block_shape){1, 1})
#define DN_ONE_FOR_ALL ((dn_block_shape){DN_WHOLE, DN_WHOLE})

void dn_add_layout(dn_scheme *scheme, dn_layout layout);
/* A single float for the whole module. */
void dn_add_scalar(dn_scheme *scheme, dn_tensor_role role, const char *suffix, bool optional);
/* A copy that lives as long as `quantization`. */
dn_scheme *dn_keep_scheme(dn_quantization *quantization, const dn_scheme *scheme);
/* The same for a format whose tensors lie whichever way round the floats did. */
const dn_scheme *dn_keep_both_ways(dn_quantization *quantization, const dn_scheme *scheme);

/* Choosing modules (rules.c). */

typedef enum {
    DN_MATCH_ALL,
    DN_MATCH_PATH,
    DN_MATCH_START,     /* the module itself, or one inside it */
    DN_MATCH_PARTS,     /* whole parts of the path, anywhere in it */
    DN_MATCH_REGEX,     /* anchored at the start */
    DN_MATCH_WILDCARDS, /* as the shell's, but a star also takes dots */
    DN_MATCH_CLASS
} dn_match;

/* A NULL scheme leaves the modules in floats. Only a regex's `text` is copied. */
void dn_add_rule(dn_quantization *quantization, dn_match match, const char *text,
                 const dn_scheme *scheme);
/* Leaves modules in floats, unless their tensors say otherwise. */
void dn_add_hint(dn_quantization *quantization, dn_match match, const char *text);
void dn_add_skip_list(dn_quantization *quantization, const char *key);
/* Gives all other modules `scheme`, but by default not the embedding, nor without `head` that. */
void dn_add_default(dn_quantization *quantization, const dn_scheme *scheme, bool head);
void dn_rules_free(dn_quantization *quantization);

#endif
