/* Built-in models to make miniatures of. They have the head sizes of published ones. */
#ifndef DUNLIN_API_CHECK_PATTERNS_H
#define DUNLIN_API_CHECK_PATTERNS_H

#include "api/check/trial.h"

typedef enum {
    DN_LIKE_QWEN,     /* attention with norms of heads, an MLP, and experts */
    DN_LIKE_GPT_OSS,  /* a window, sinks, biases, and clamped experts */
    DN_LIKE_DEEPSEEK, /* latent attention, and clustered and shared experts */
    DN_LIKE_EXPANDED_DEEPSEEK
} dn_pattern_family;

typedef enum { DN_NO_DRAFT, DN_LIKE_EAGLE3, DN_LIKE_MTP } dn_pattern_draft;

typedef struct {
    dn_pattern_family family;
    const dn_weight_form *form; /* of the layers' matrices; its sizes are not read */
    dn_dtype dtype;
    dn_float_type kv_type;
    size_t length;
    dn_pattern_draft draft;
    size_t width; /* of the stream and the MLPs; 0: a miniature's greatest */
} dn_model_pattern;

/* Free the trial also after a failure. */
dunlin_status dn_pattern_prepare(const dn_model_pattern *pattern, dn_trial *trial,
                                 dunlin_error *error);

#endif
