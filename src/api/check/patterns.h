/* Built-in models to make miniatures of. They have the head sizes of published ones. */
#ifndef DUNLIN_API_CHECK_PATTERNS_H
#define DUNLIN_API_CHECK_PATTERNS_H

#include "api/check/trial.h"

typedef enum {
    DN_LIKE_QWEN,     /* attention with norms of heads, an MLP, and experts */
    DN_LIKE_GPT_OSS,  /* a window, sinks, biases, and clamped experts */
    DN_LIKE_DEEPSEEK, /* latent attention, and clustered and shared experts */
    DN_LIKE_EXPANDED_DEEPSEEK,
    DN_LIKE_GLM5,    /* sparse latent attention, whose choice a layer reuses */
    DN_LIKE_QWEN3_5, /* a delta net, gated attention, and a gated shared expert */
    DN_LIKE_GEMMA4,  /* two shapes of head, a borrowed cache, norms of outputs, and token inputs */
    DN_LIKE_LLAMA4,  /* chunks, no RoPE, and scaled inputs; and MiniMax's norms, Granite's scales */
    DN_LIKE_QWEN_VL, /* images' rows with addends, and RoPE's axes */
    DN_LIKE_GEMMA4_VL,      /* images' rows that see each other in windows, and token inputs */
    DN_LIKE_QWEN_EMBEDDING, /* a decoder without a head */
    /* Encoders from here on. */
    DN_LIKE_BERT,
    DN_LIKE_QWEN_TOWER,  /* windows, RoPE's axes, weighted lookups, and mergers of two layers */
    DN_LIKE_GEMMA4_TOWER /* bounds, norms of outputs, and an average */
} dn_pattern_family;

typedef enum { DN_NO_DRAFT, DN_LIKE_EAGLE3, DN_LIKE_MTP, DN_LIKE_DFLASH } dn_pattern_draft;

typedef struct {
    dn_pattern_family family;
    const dn_weight_form *form; /* of the layers' matrices; its sizes are not read */
    dn_dtype dtype;
    dn_float_type kv_type;
    size_t length;
    dn_pattern_draft draft;
    size_t width;        /* of the stream and the MLPs; 0: a miniature's greatest */
    size_t adapter_rank; /* 0: no adapters */
} dn_model_pattern;

/* Free the trial also after a failure. */
dunlin_status dn_pattern_prepare(const dn_model_pattern *pattern, dn_trial *trial,
                                 dunlin_error *error);

#endif
