#include "executor/cpu/experts/router.h"

#include <float.h>
#include <math.h>

/* Of all that are listed, or without a list of the first `count`. */
static void softmax(float *logit_E, const uint32_t *listed, size_t count)
{
    float peak = -INFINITY, sum = 0;
    for (size_t i = 0; i < count; i++) {
        float logit = logit_E[listed ? listed[i] : i];
        peak = logit > peak ? logit : peak;
    }
    for (size_t i = 0; i < count; i++) {
        float *logit = &logit_E[listed ? listed[i] : i];
        *logit = expf(*logit - peak);
        sum += *logit;
    }
    for (size_t i = 0; i < count; i++)
        logit_E[listed ? listed[i] : i] /= sum;
}

static void to_probabilities(const dn_routing *routing, float *logit_E, const uint32_t *listed,
                             size_t count)
{
    if (!routing->sigmoid)
        softmax(logit_E, listed, count);
    for (size_t i = 0; routing->sigmoid && i < count; i++) {
        float *logit = &logit_E[listed ? listed[i] : i];
        *logit = 1 / (1 + expf(-*logit));
    }
}

/* One pass, in which few scores beat the worst that is kept. */
static void list_best(const float *score_E, size_t E, uint32_t *expert_X, size_t X)
{
    float worst = 0;
    for (size_t e = 0; e < E; e++) {
        if (e >= X && score_E[e] <= worst)
            continue;
        size_t place = dn_min(e, X - 1);
        for (; place > 0 && score_E[e] > score_E[expert_X[place - 1]]; place--)
            expert_X[place] = expert_X[place - 1];
        expert_X[place] = (uint32_t)e;
        worst = score_E[expert_X[dn_min(e, X - 1)]];
    }
}

/* Finds the largest score and marks it as taken. */
static size_t take_best(float *scores, size_t count)
{
    size_t best = 0;
    for (size_t i = 1; i < count; i++)
        if (scores[i] > scores[best])
            best = i;
    scores[best] = -INFINITY;
    return best;
}

static void drop_weak_clusters(const dn_routing *routing, float *score_E, float *cluster_scores)
{
    size_t size = routing->experts / routing->clusters;
    for (size_t cluster = 0; cluster < routing->clusters; cluster++) {
        float first = -INFINITY, second = -INFINITY;
        for (size_t e = cluster * size; e < (cluster + 1) * size; e++) {
            second = score_E[e] > first ? first : fmaxf(second, score_E[e]);
            first = fmaxf(first, score_E[e]);
        }
        cluster_scores[cluster] =
            fmaxf(routing->cluster_leaders == 2 ? first + second : first, -FLT_MAX);
    }
    for (size_t i = 0; i < routing->chosen_clusters; i++)
        take_best(cluster_scores, routing->clusters);
    for (size_t cluster = 0; cluster < routing->clusters; cluster++)
        for (size_t e = 0; cluster_scores[cluster] != -INFINITY && e < size; e++)
            score_E[cluster * size + e] = -INFINITY;
}

void dn_route(const dn_routing *routing, const float *correction_E, float *logit_E, float *scratch,
              uint32_t *expert_X, float *weight_X)
{
    size_t E = routing->experts, X = routing->chosen;
    float *score_E = scratch;
    bool has_clusters = routing->chosen_clusters < routing->clusters;
    /* The logits alone often tell the order, and then only the chosen need an exponential. */
    bool needs_all = correction_E || has_clusters || !(routing->sigmoid || routing->normalize);
    if (needs_all)
        to_probabilities(routing, logit_E, NULL, E);
    for (size_t e = 0; e < E; e++) {
        float score = logit_E[e] + (correction_E ? correction_E[e] : 0);
        score_E[e] = score > -FLT_MAX ? score : -FLT_MAX;
    }
    if (has_clusters)
        drop_weak_clusters(routing, score_E, scratch + E);
    list_best(score_E, E, expert_X, X);
    if (!needs_all)
        to_probabilities(routing, logit_E, expert_X, X);

    float sum = 0;
    for (size_t x = 0; x < X; x++) {
        weight_X[x] = logit_E[expert_X[x]];
        sum += weight_X[x];
    }
    for (size_t x = 0; x < routing->chosen; x++)
        weight_X[x] =
            (routing->normalize ? weight_X[x] / (sum + 1e-20F) : weight_X[x]) * routing->scale;
}
