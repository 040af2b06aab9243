#include "executor/cpu/experts/router.h"

#include <float.h>
#include <math.h>

static void to_probabilities(const dn_routing *routing, float *logit_E)
{
    size_t E = routing->experts;
    if (routing->sigmoid) {
        for (size_t e = 0; e < E; e++)
            logit_E[e] = 1 / (1 + expf(-logit_E[e]));
        return;
    }
    float peak = -INFINITY, sum = 0;
    for (size_t e = 0; e < E; e++)
        peak = logit_E[e] > peak ? logit_E[e] : peak;
    for (size_t e = 0; e < E; e++) {
        logit_E[e] = expf(logit_E[e] - peak);
        sum += logit_E[e];
    }
    for (size_t e = 0; e < E; e++)
        logit_E[e] /= sum;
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
    size_t E = routing->experts;
    float *score_E = scratch;
    to_probabilities(routing, logit_E);
    for (size_t e = 0; e < E; e++) {
        float score = logit_E[e] + (correction_E ? correction_E[e] : 0);
        score_E[e] = score > -FLT_MAX ? score : -FLT_MAX;
    }
    if (routing->chosen_clusters < routing->clusters)
        drop_weak_clusters(routing, score_E, scratch + E);

    float sum = 0;
    for (size_t x = 0; x < routing->chosen; x++) {
        expert_X[x] = (uint32_t)take_best(score_E, E);
        weight_X[x] = logit_E[expert_X[x]];
        sum += weight_X[x];
    }
    for (size_t x = 0; x < routing->chosen; x++)
        weight_X[x] =
            (routing->normalize ? weight_X[x] / (sum + 1e-20F) : weight_X[x]) * routing->scale;
}
