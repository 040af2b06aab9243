/* The options of dunlin_open, dunlin_inspect and dunlin_pull. */
#ifndef DUNLIN_API_OPTIONS_H
#define DUNLIN_API_OPTIONS_H

#include "api/adapters/options.h"
#include "base/json.h"
#include "checkpoint/hub.h"
#include "engine/options/table.h"
#include "executor/executor.h"
#include "families/pooling/recipe.h"
#include "text/chat/content_format.h"

typedef enum { DN_KV_AUTO, DN_KV_FP8, DN_KV_FP8_E4M3, DN_KV_INT8 } dn_kv_cache_dtype;

typedef enum {
    DN_SPECULATE_OFF,
    DN_SPECULATE_NGRAM,
    DN_SPECULATE_EAGLE3,
    DN_SPECULATE_DFLASH,
    DN_SPECULATE_MTP,
    DN_SPECULATE_DRAFT_MODEL,
    DN_SPECULATE_BY_MODEL /* its config decides */
} dn_speculation_method;

typedef struct {
    bool given;
    dn_speculation_method method;
    const char *model, *revision;
    const char *quantization; /* NULL: the default */
    size_t depth, lookup_min, lookup_max;
} dn_speculation_options;

/* Packed weights are used if they are there, never, or also written. */
typedef enum { DN_WEIGHT_CACHE_AUTO, DN_WEIGHT_CACHE_OFF, DN_WEIGHT_CACHE_ON } dn_weight_cache;

#define DN_USUAL_SPECULATION                                                                       \
    ((dn_speculation_options){.method = DN_SPECULATE_NGRAM, .lookup_min = 2, .lookup_max = 16})

/* Sizes of 0 were not given. */
typedef struct {
    json_object *json;       /* owns the strings and objects below */
    const char *device;      /* "auto", or a name of api/device.c */
    const char *pjrt_plugin; /* NULL: look for one */
    const char *only;        /* of dunlin_check */
    dn_hub_options hub;
    const char *tokenizer, *tokenizer_revision, *tokenizer_mode, *chat_template, *generation_config;
    const char *tool_call_parser, *reasoning_parser; /* NULL: the template's */
    dn_content_format content_format;
    json_object *hf_overrides, *generation_overrides;
    dn_dtype dtype;
    bool asks_for_half;       /* which `dtype` gives as auto */
    const char *quantization; /* NULL: as the checkpoint is */
    dn_activation_quant activation_quant;
    dn_kv_cache_dtype kv_cache_dtype;
    dn_weight_cache weight_cache;
    bool dummy, dequantize, compact, expand_latents, prefix_caching;
    size_t threads, max_model_len, max_num_seqs, max_num_batched_tokens, kv_cache_bytes;
    bool allows_long_context; /* max_model_len may pass the config's */
    double memory_share;      /* of the device's, which the model and its cache may take */
    size_t max_logprobs;
    size_t most_images; /* in a prompt */
    json_object *processor_kwargs;
    dn_score_mode scores;
    bool skips_tokenizer, may_sleep;
    uint64_t seed;
    dn_speculation_options speculation;
    dn_adapter_options adapters;
    dn_pooling_options pooling;
    dn_mesh mesh; /* at rank 0 */
    double rank_timeout_s;
} dn_options;

/* NULL is an empty object. */
dunlin_status dn_parse_options_text(const char *text, const char *name, json_object **object,
                                    dunlin_error *error);

/* The same for a request's options, whose keys are checked for `place`. Release *object also after
 * a failure. */
dunlin_status dn_parse_request_options(const char *text, unsigned place, json_object **object,
                                       dunlin_error *error);

/* Release options->json also after a failure. */
dunlin_status dn_options_parse(const char *text, dn_options *options, dunlin_error *error);
/* The same without notices, for options that will be read again. */
dunlin_status dn_options_parse_quietly(const char *text, dn_options *options, dunlin_error *error);
/* The same for the few options of dunlin_check. */
dunlin_status dn_options_parse_for_check(const char *text, dn_options *options,
                                         dunlin_error *error);

#endif
