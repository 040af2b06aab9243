#include "model/spec/operations.h"

#include <math.h>

double dn_spec_activate(dn_activation activation, double gate, double up)
{
    switch (activation.kind) {
    case DN_SILU:
        return gate * dn_spec_sigmoid(gate) * up;
    case DN_GELU:
        return gate * (1 + erf(gate / sqrt(2))) / 2 * up;
    case DN_GELU_TANH:
        return gate * (1 + tanh(sqrt(2 / M_PI) * (gate + 0.044715 * pow(gate, 3)))) / 2 * up;
    case DN_GELU_QUICK:
        return gate * dn_spec_sigmoid(1.702 * gate) * up;
    case DN_RELU:
        return fmax(gate, 0) * up;
    case DN_CLAMPED_SWIGLU:
        break;
    }
    gate = fmin(gate, activation.limit);
    up = fmax(-activation.limit, fmin(up, activation.limit));
    return gate * dn_spec_sigmoid(1.702 * gate) * (up + 1);
}

void dn_spec_mlp(const dn_spec_model *spec, dn_activation activation, const dn_mlp *mlp,
                 const float *x_D, float *y_D, dn_spec_scratch scratch)
{
    float *gate_F = dn_spec_row(&scratch), *up_F = dn_spec_row(&scratch);
    dn_spec_linear(spec, mlp->gate, x_D, gate_F);
    dn_spec_linear(spec, mlp->up, x_D, up_F);
    for (size_t f = 0; f < spec->model->weights[mlp->up.matrix].rows.count; f++)
        up_F[f] = (float)(mlp->gate.matrix ? dn_spec_activate(activation, gate_F[f], up_F[f])
                                           : dn_spec_activate(activation, up_F[f], 1));
    dn_spec_linear(spec, mlp->down, up_F, y_D);
}

void dn_spec_token_input(const dn_spec_sequence *sequence, const dn_token_input_block *block,
                         const float *stream_D, float *y_D, dn_spec_scratch scratch)
{
    const dn_spec_model *spec = sequence->spec;
    size_t F = spec->model->weights[block->gate.matrix].rows.count;
    float *z_F = dn_spec_row(&scratch), *gate_F = dn_spec_row(&scratch);
    dn_spec_linear(spec, block->projection, sequence->stream_LD, z_F);
    dn_spec_norm(spec, block->norm, z_F, z_F, F);
    int32_t token =
        sequence->token == DN_EMBEDDED_TOKEN ? spec->model->embedded_token : sequence->token;
    dn_spec_add(z_F, block->table_scale, spec->values[block->table] + (size_t)token * F, F);
    dn_spec_linear(spec, block->gate, stream_D, gate_F);
    for (size_t f = 0; f < F; f++)
        z_F[f] = (float)dn_spec_activate(block->activation, gate_F[f], z_F[f] * sqrt(0.5));
    dn_spec_linear(spec, block->down, z_F, y_D);
}

/* Removes the best of the scores, and gives its index. */
static size_t take_best(float *scores, size_t count)
{
    size_t best = dn_spec_largest(scores, count);
    scores[best] = -INFINITY;
    return best;
}

/* Only the experts of the best clusters keep their scores. */
static void keep_best_clusters(const dn_routing *routing, const float *score_E, float *kept_E,
                               dn_spec_scratch scratch)
{
    size_t size = routing->experts / routing->clusters;
    float *cluster_scores = dn_spec_row(&scratch), *members = dn_spec_row(&scratch);
    for (size_t cluster = 0; cluster < routing->clusters; cluster++) {
        const float *scores = score_E + cluster * size;
        memcpy(members, scores, size * sizeof *members);
        cluster_scores[cluster] = 0;
        for (size_t i = 0; i < dn_min(routing->cluster_leaders, size); i++)
            cluster_scores[cluster] += scores[take_best(members, size)];
    }
    for (size_t e = 0; e < routing->experts; e++)
        kept_E[e] = -INFINITY;
    for (size_t i = 0; i < routing->chosen_clusters; i++) {
        size_t first = take_best(cluster_scores, routing->clusters) * size;
        memcpy(kept_E + first, score_E + first, size * sizeof *kept_E);
    }
}

void dn_spec_route(const dn_routing *routing, const float *logit_E, const float *correction_E,
                   float *gate_E, dn_spec_scratch scratch)
{
    size_t E = routing->experts;
    float *chance_E = dn_spec_row(&scratch), *score_E = dn_spec_row(&scratch);
    double peak = logit_E[dn_spec_largest(logit_E, E)], total = 0;
    for (size_t e = 0; e < E; e++)
        total += exp(logit_E[e] - peak);
    for (size_t e = 0; e < E; e++) {
        chance_E[e] = (float)(routing->sigmoid ? dn_spec_sigmoid(logit_E[e])
                                               : exp(logit_E[e] - peak) / total);
        score_E[e] = chance_E[e] + (correction_E ? correction_E[e] : 0);
        gate_E[e] = 0;
    }
    float *kept_E = dn_spec_row(&scratch);
    keep_best_clusters(routing, score_E, kept_E, scratch);

    double chosen_total = 1e-20;
    for (size_t x = 0; x < routing->chosen; x++) {
        size_t e = take_best(kept_E, E);
        gate_E[e] = chance_E[e];
        chosen_total += chance_E[e];
    }
    for (size_t e = 0; e < E; e++)
        gate_E[e] = (float)(gate_E[e] / (routing->normalize ? chosen_total : 1) * routing->scale);
}

void dn_spec_experts(const dn_spec_sequence *sequence, const dn_experts_block *block,
                     const float *stream_D, const float *x_D, float *y_D, dn_spec_scratch scratch)
{
    const dn_spec_model *spec = sequence->spec;
    size_t D = spec->model->width;
    float *gate_E = dn_spec_row(&scratch), *expert_D = dn_spec_row(&scratch);
    float *input_D = dn_spec_row(&scratch);
    dn_spec_norm(spec, block->router_norm, block->router_norm.weight ? stream_D : x_D, input_D, D);
    dn_spec_linear(spec, block->router, input_D, sequence->router_logit_E);
    dn_spec_route(&block->routing, sequence->router_logit_E,
                  dn_spec_values(spec, block->correction_E), gate_E, scratch);

    memset(y_D, 0, D * sizeof *y_D);
    if (block->shared.up.matrix) {
        float logit = INFINITY;
        if (block->shared_gate.matrix)
            dn_spec_linear(spec, block->shared_gate, x_D, &logit);
        dn_spec_mlp(spec, block->activation, &block->shared, x_D, expert_D, scratch);
        dn_spec_add(y_D, (float)dn_spec_sigmoid(logit), expert_D, D);
    }
    const float *scale_E = dn_spec_values(spec, block->scale_E);
    for (size_t e = 0; e < block->routing.experts; e++) {
        if (gate_E[e] == 0)
            continue;
        float share = gate_E[e] * (scale_E ? scale_E[e] : 1);
        for (size_t d = 0; d < D; d++)
            input_D[d] = x_D[d] * (block->scales_input ? share : 1);
        dn_spec_mlp(spec, block->activation, &block->experts_E[e], input_D, expert_D, scratch);
        dn_spec_add(y_D, block->scales_input ? 1 : share, expert_D, D);
    }
}
