/* A request's sampling options, checked and ready for its draws. */
#ifndef DUNLIN_ENGINE_REQUEST_SAMPLING_H
#define DUNLIN_ENGINE_REQUEST_SAMPLING_H

#include "base/json.h"
#include "engine/request/stops.h"
#include "grammar/guide.h"
#include "model/draw.h"
#include "text/tokenizer.h"

#include <pthread.h>

typedef struct {
    int32_t *ids;
    size_t count;
} dn_ids;

typedef struct {
    int32_t token;
    float bias;
} dn_bias;

typedef struct {
    size_t choices;
    size_t max_tokens, min_tokens; /* SIZE_MAX: no max_tokens was given */
    float temperature, top_p, min_p;
    size_t top_k; /* 0: off */
    float presence_penalty, frequency_penalty, repetition_penalty;
    uint64_t seed;

    dn_bias *biases;
    size_t bias_count;
    uint64_t *allowed; /* a bit for each token; NULL: all are */
    size_t mask_words;
    dn_ids *bad_words;
    size_t bad_word_count;

    dn_ids stop_tokens;
    const dn_ids *end_tokens; /* the model's */
    dn_stop_strings stop_strings;
    bool ignore_eos, include_stop, skip_special_tokens;
    char *shown_special_tokens; /* those that occur in it are not skipped; may be NULL */
    dn_guide *guide;            /* NULL: no constraint */

    bool wants_logprobs, wants_prompt_logprobs;
    size_t top_logprobs, top_prompt_logprobs;
    dn_ids listed; /* scored in place of the likeliest, if there are any */
    dn_score_mode scores;
    bool searches_beams; /* as many as it has choices */
    double length_penalty;
    size_t truncate_prompt; /* SIZE_MAX: off */
    bool truncates_end;
} dn_sampling;

/* Built for the first request that has a constraint. */
typedef struct {
    pthread_mutex_t lock;
    dn_vocabulary vocabulary;
} dn_lazy_tries;

/* What the model contributes: defaults and limits. */
typedef struct {
    dn_sampling defaults; /* owns no memory */
    size_t max_tokens_cap;
    dn_ids end_tokens;
    size_t vocab, max_logprobs, max_length;
    dn_score_mode scores;
    const dn_tokenizer *tokenizer; /* NULL: none */
    dn_lazy_tries *tries;
} dn_sampling_rules;

/* The options for which a generation config gives defaults under the same name; NULL ends it. */
extern const char *const dn_default_sampling_keys[];

/* Sets the defaults from a generation config, in rules whose limits are already set. */
dunlin_status dn_sampling_read_defaults(dn_sampling_rules *rules, json_object *generation_config,
                                        dunlin_error *error);
/* Adds the ids under "eos_token_id", one or a list. Ids past the vocabulary can never be drawn, so
 * they are left out. */
dunlin_status dn_sampling_add_end_tokens(dn_sampling_rules *rules, json_object *config,
                                         dunlin_error *error);
dunlin_status dn_sampling_add_end_token(dn_sampling_rules *rules, int64_t token,
                                        dunlin_error *error);

/* All but the constraint. Free `sampling` also after a failure. */
dunlin_status dn_sampling_parse(const dn_sampling_rules *rules, json_object *options,
                                dn_sampling *sampling, dunlin_error *error);
void dn_sampling_free(dn_sampling *sampling);

bool dn_ids_contain(const dn_ids *list, int32_t id);

#endif
