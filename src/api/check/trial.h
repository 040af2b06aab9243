/* Runs a few sequences through miniatures, on a device or by the specification, and compares the
 * logits. */
#ifndef DUNLIN_API_CHECK_TRIAL_H
#define DUNLIN_API_CHECK_TRIAL_H

#include "api/check/inputs.h"
#include "api/check/miniature.h"

enum { DN_TRIAL_SEQUENCES = 4, DN_TRIAL_BLOCK = 8, DN_TRIAL_WINDOWS = 6 };

typedef struct {
    bool is_answered;
    bool is_near_tie; /* between experts or keys, so that rounding may rightly choose others */
    float logit_V[DN_MINIATURE_VOCAB]; /* or a state. A tower's is that of the last row merged */
} dn_answer;

typedef struct {
    dn_miniature *models[DN_MODELS];
    size_t lengths[DN_TRIAL_SEQUENCES]; /* a decoder decodes each one's last token */
    size_t first_rows[DN_TRIAL_SEQUENCES], rows;
    size_t step_tokens;
    /* Of a logit's difference, where a row's root mean square is 1. */
    double tolerance;
    int32_t *tokens; /* of each row */
    dn_trial_inputs inputs;
    dn_range image;       /* embedded rows of the first sequence, for a decoder that sees */
    dn_answer *specified; /* as from dn_answers_create */
} dn_trial;

/* Also answers by the specification. `length` is that of the longest sequence. Of the
 * pattern only the models and the adapters' limits count. Free it also after a failure. */
dunlin_status dn_trial_prepare(dn_trial *trial, const dn_executor_setup *pattern, size_t length,
                               dunlin_error *error);
void dn_trial_free(dn_trial *trial);

/* The longest sequence has LongRoPE's second table. */
static inline size_t dn_trial_rope_table(const dn_model *model, size_t sequence)
{
    return dn_rope_table(&model->ropes[0], sequence == 0 ? SIZE_MAX : 0);
}

/* A draft has no embedded rows. */
static inline int32_t dn_trial_token(const dn_trial *trial, dn_which_model which, size_t row)
{
    return which == DN_DRAFT && trial->tokens[row] == DN_EMBEDDED_TOKEN ? 0 : trial->tokens[row];
}

static inline bool dn_has_sight(const dn_model *model, dn_sight sight)
{
    for (size_t i = 0; i < model->layer_count; i++) {
        const dn_model_block *block = dn_cached_block(&model->layers[i]);
        if (block && block->kind == DN_ATTENTION_BLOCK && block->attention.sight == sight)
            return true;
    }
    return false;
}

/* A slot, or 0. */
static inline uint32_t dn_trial_adapter(const dn_trial *trial, size_t sequence)
{
    return (uint32_t)((sequence + 1) % (trial->inputs.adapter_limits.slots + 1));
}

/* A block draft guesses a sequence's last positions, and takes the others as context. */
static inline dn_range dn_trial_block(const dn_trial *trial, size_t sequence)
{
    size_t length = trial->lengths[sequence];
    size_t most = dn_min(trial->models[DN_DRAFT]->model.features.block_size, DN_TRIAL_BLOCK);
    size_t count = dn_min(most, dn_divide_up(length, 2));
    return (dn_range){length - count, count};
}

static inline bool dn_trial_has_blocks(const dn_trial *trial)
{
    return trial->models[DN_DRAFT] && trial->models[DN_DRAFT]->model.features.block_size;
}

/* [model][row of the trial], to free(). NULL when out of memory. */
dn_answer *dn_answers_create(const dn_trial *trial);

typedef struct {
    double largest; /* infinite if a logit is not a number */
    dn_which_model model;
    const char *place;
} dn_difference;

/* Over the rows that both have. A minority of rows whose near tie was tipped do not count. */
dn_difference dn_answers_differ(const dn_trial *trial, const dn_answer *expected,
                                const dn_answer *found);
bool dn_answers_have_same_bits(const dn_trial *trial, const dn_answer *one, const dn_answer *other);

#endif
