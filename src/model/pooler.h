/* What makes a vector, or scores, of the states that a model without a head gives. It runs on the
 * host in F32, and takes a text's rows one at a time, so no batch or chunking changes a result. */
#ifndef DUNLIN_MODEL_POOLER_H
#define DUNLIN_MODEL_POOLER_H

#include "base/numbers.h"

typedef enum {
    DN_POOL_FIRST,
    DN_POOL_MAX,
    DN_POOL_MEAN,
    DN_POOL_SUM_OVER_ROOT, /* of the count */
    DN_POOL_WEIGHTED_MEAN, /* by position, from 1 */
    DN_POOL_LAST,
    DN_POOL_MODES
} dn_pool_mode;

/* As sentence-transformers has them. */
extern const char *const dn_pool_mode_names[DN_POOL_MODES];

typedef enum {
    DN_AS_IT_IS,
    DN_BY_TANH,
    DN_BY_RELU,
    DN_BY_GELU,
    DN_BY_SILU,
    DN_BY_SIGMOID,
    DN_BY_SOFTMAX,
    DN_TO_UNIT_LENGTH
} dn_squashing;

/* In this order: the matrix or else, given weights, a LayerNorm; the squashing; the residual. */
typedef struct {
    enum { DN_PLAIN_STAGE, DN_DENSE_STAGE, DN_NORM_STAGE } kind;
    size_t inputs, outputs;
    float *weight; /* a matrix is [inputs][outputs] */
    float *bias_O; /* may be NULL */
    dn_squashing squashing;
    bool adds_input;
    float *shortcut_IO; /* takes the input to the output's width, where they differ */
} dn_pooler_stage;

enum { DN_MAX_POOLER_STAGES = 16 };

typedef struct {
    size_t width; /* of a state */
    dn_pool_mode modes[DN_POOL_MODES];
    size_t mode_count; /* their results lie side by side */
    dn_pooler_stage stages[DN_MAX_POOLER_STAGES];
    size_t stage_count;
    float logit_mean, logit_sigma; /* taken off and divided by after the stages; 0: none */

    /* An encoder's two lookups are the token's type and its position. RoBERTa counts positions from
     * behind its padding token's number, which is also that token's own position. */
    size_t types;
    int32_t padding_token; /* -1: they count from 0 */
} dn_pooler;

/* What a request chooses. */
typedef struct {
    bool by_token;     /* each row passes the stages, and nothing is pooled */
    size_t dimensions; /* that are kept of the stages' output */
    dn_squashing last;
    bool cuts_last; /* after `last`, which otherwise sees only what is kept */
} dn_pooling;

size_t dn_pooler_outputs(const dn_pooler *pooler);
/* The floats of the `work` below, which starts with the modes' sums. */
size_t dn_pooler_work_floats(const dn_pooler *pooler);

/* The positions whose states are needed, of a text whose `counted` ones are pooled. */
dn_range dn_pooler_needs(const dn_pooler *pooler, dn_range counted);
/* For each of those in order. */
void dn_pooler_add(const dn_pooler *pooler, dn_range counted, size_t position, const float *state_D,
                   float *work);
/* Takes the start of `work` through the stages, to `dimensions` values. */
void dn_pooler_finish(const dn_pooler *pooler, const dn_pooling *pooling, float *work, float *out);

#endif
