#include "api/check/shrink/shrink.h"

#include <math.h>

enum { MOST_KV_HEADS = 2, MOST_CHOSEN = 4, MOST_CLUSTERS = 4, MOST_INDEX_HEADS = 64 };

static const float CACHE_SCALES[MOST_KV_HEADS + 1] = {0.5F, 0.03F, 0.2F};
static const float CLAMP = 1.5F;

/* Sharper attention would magnify rounding, and flatter would hide a wrong key. */
static float scale_for(const dn_shrinking *b, size_t rope, size_t head_dim)
{
    float amplitude = b->out->model.ropes[rope].amplitude;
    return 1 / (sqrtf((float)head_dim) * amplitude * amplitude);
}

/* The latest layer before `layer` whose cache the block can read. Since layers are picked in their
 * order, one like its lender is there. */
static size_t find_lender(const dn_shrinking *b, const dn_attention_block *block, size_t layer)
{
    while (layer-- > 0) {
        const dn_model_block *other = dn_cached_block(&b->out->layers[layer]);
        const dn_attention_block *heads =
            other && other->kind == DN_ATTENTION_BLOCK ? &other->attention : NULL;
        if (heads && !heads->borrows_cache && heads->window == block->window &&
            heads->head_dim == block->head_dim && heads->kv_heads == block->kv_heads)
            return layer;
    }
    return 0;
}

static void shrink_attention(dn_shrinking *b, dn_attention_block *block, size_t inputs,
                             size_t layer)
{
    size_t K = dn_min(block->kv_heads, MOST_KV_HEADS), N = block->heads / block->kv_heads * K;
    size_t H = block->head_dim;
    block->heads = N;
    block->kv_heads = K;
    block->scale = scale_for(b, block->rope, H);
    block->window = dn_min(block->window, b->length / 3);
    block->key_scale_K = block->key_scale_K ? CACHE_SCALES : NULL;
    block->value_scale_K = block->value_scale_K ? CACHE_SCALES + 1 : NULL;
    if (block->growth.rate != 0)
        block->growth = (dn_query_growth){0.3F, block->growth.lead, (uint32_t)b->length / 4};
    if (block->borrows_cache)
        block->cache_layer = find_lender(b, block, layer);
    dn_note_trait(b, block->window);
    dn_note_trait(b, block->chunked);
    dn_note_trait(b, block->sight);
    dn_note_trait(b, block->rope);
    dn_shrink_linear(b, &block->query, dn_by_rows(N * H, inputs));
    dn_shrink_linear(b, &block->key, dn_by_rows(K * H, inputs));
    dn_shrink_linear(b, &block->value, dn_by_rows(K * H, inputs));
    dn_shrink_linear(b, &block->output, dn_by_columns(b->out->model.width, N * H));
    dn_shrink_linear(b, &block->gate, dn_by_rows(N * H, inputs));
    dn_shrink_norm(b, &block->query_norm, block->norms_span_heads ? N * H : H);
    dn_shrink_norm(b, &block->key_norm, block->norms_span_heads ? K * H : H);
    dn_shrink_norm(b, &block->value_norm, H);
    dn_shrink(b, &block->sinks_N, dn_by_rows(N, 1));
}

static void shrink_delta(dn_shrinking *b, dn_delta_block *block, size_t inputs)
{
    size_t K = dn_min(block->key_heads, MOST_KV_HEADS);
    size_t N = block->value_heads / block->key_heads * K;
    size_t keys = K * block->key_dim, values = N * block->value_dim;
    block->key_heads = K;
    block->value_heads = N;
    dn_shrink_linear(b, &block->query, dn_by_rows(keys, inputs));
    dn_shrink_linear(b, &block->key, dn_by_rows(keys, inputs));
    dn_shrink_linear(b, &block->value, dn_by_rows(values, inputs));
    dn_shrink_linear(b, &block->gate, dn_by_rows(values, inputs));
    dn_shrink_linear(b, &block->decay, dn_by_rows(N, inputs));
    dn_shrink_linear(b, &block->strength, dn_by_rows(N, inputs));
    dn_shrink_linear(b, &block->output, dn_by_columns(b->out->model.width, values));
    dn_shrink_about(b, &block->query_taps, dn_by_rows(keys * block->taps, 1), 0, 0.5F);
    dn_shrink_about(b, &block->key_taps, dn_by_rows(keys * block->taps, 1), 0, 0.5F);
    dn_shrink_about(b, &block->value_taps, dn_by_rows(values * block->taps, 1), 0, 0.5F);
    dn_shrink_about(b, &block->log_rate_N, dn_by_rows(N, 1), -2, 1);
    dn_shrink_norm(b, &block->norm, block->value_dim);
}

/* It chooses most keys, so that one which rounding tips weighs little. */
static void shrink_indexer(dn_shrinking *b, dn_indexer *indexer, size_t inputs, size_t query_rank)
{
    size_t N = indexer->heads = dn_min(indexer->heads, MOST_INDEX_HEADS), H = indexer->head_dim;
    indexer->chosen = dn_min(indexer->chosen, b->length * 2 / 3);
    dn_shrink_linear(b, &indexer->query, dn_uncut(N * H, query_rank));
    dn_shrink_linear(b, &indexer->key, dn_uncut(H, inputs));
    dn_shrink_linear(b, &indexer->weights, dn_uncut(N, inputs));
    dn_shrink_norm(b, &indexer->key_norm, H);
}

static void shrink_latent(dn_shrinking *b, dn_latent_block *block, size_t inputs, size_t layer)
{
    size_t N = block->heads = dn_min(block->heads, DN_MINIATURE_LATENT_HEADS);
    size_t query_rank = block->query_rank = dn_min(block->query_rank, DN_MINIATURE_WIDTH);
    size_t R = block->rank, plain = block->plain_dim;
    size_t turned = b->out->model.ropes[block->rope].dims;
    block->scale = scale_for(b, block->rope, plain + turned);
    block->key_scale = block->key_scale ? CACHE_SCALES : NULL;
    dn_shrink_linear(b, &block->query_down, dn_uncut(query_rank, inputs));
    dn_shrink_norm(b, &block->query_norm, query_rank);
    dn_shrink_linear(b, &block->query,
                     dn_by_rows(N * (plain + turned), query_rank ? query_rank : inputs));
    dn_shrink_linear(b, &block->latent, dn_uncut(R + turned, inputs));
    dn_shrink_norm(b, &block->latent_norm, R);
    if (layer < b->first_sparse_layer)
        block->indexer = (dn_indexer){0};
    shrink_indexer(b, &block->indexer, inputs, query_rank);
    dn_shrink_linear(b, &block->output, dn_by_columns(b->out->model.width, N * block->value_dim));
    dn_weight_id *key_up_N = b->out->latent_ups[layer][0],
                 *value_up_N = b->out->latent_ups[layer][1];
    block->key_up_N = memcpy(key_up_N, block->key_up_N, N * sizeof *key_up_N);
    block->value_up_N = memcpy(value_up_N, block->value_up_N, N * sizeof *value_up_N);
    for (size_t n = 0; n < N; n++) {
        dn_shrink(b, &key_up_N[n], block->expanded ? dn_uncut(plain, R) : dn_uncut(R, plain));
        dn_shrink(b, &value_up_N[n], dn_uncut(block->value_dim, R));
    }
}

static void shrink_mlp(dn_shrinking *b, dn_mlp *mlp, size_t most_width)
{
    size_t D = b->out->model.width;
    size_t F = dn_min(b->pattern->model->weights[mlp->up.matrix].rows.count, most_width);
    dn_shrink_linear(b, &mlp->gate, dn_by_rows(F, D));
    dn_shrink_linear(b, &mlp->up, dn_by_rows(F, D));
    dn_shrink_linear(b, &mlp->down, dn_by_columns(D, F));
}

static void shrink_token_input(dn_shrinking *b, dn_token_input_block *block)
{
    size_t D = b->out->model.width;
    size_t F =
        dn_min(b->pattern->model->weights[block->gate.matrix].rows.count, DN_MINIATURE_WIDTH);
    block->table_scale = 2;
    dn_shrink_about(b, &block->table, dn_uncut(DN_MINIATURE_VOCAB, F), 0, 0.5F);
    dn_shrink_linear(b, &block->projection, dn_uncut(F, D));
    dn_shrink_linear(b, &block->gate, dn_uncut(F, D));
    dn_shrink_linear(b, &block->down, dn_uncut(D, F));
    dn_shrink_norm(b, &block->norm, F);
}

static void shrink_branch(dn_shrinking *b, dn_branch *branch)
{
    dn_shrunk_shape size = dn_uncut(b->out->model.width, 1);
    branch->scale = branch->scale != 0 ? 0.7F : 0;
    dn_shrink_about(b, &branch->norm.weight, size, 0.5F, 0.1F);
    dn_shrink_about(b, &branch->sum_norm.weight, size, 0.5F, 0.1F);
}

static void shrink_routing(dn_routing *routing, bool chooses)
{
    routing->experts = dn_min(routing->experts, chooses ? DN_MINIATURE_EXPERTS : 2);
    routing->chosen = chooses ? dn_min(routing->chosen, MOST_CHOSEN) : routing->experts;
    if (!chooses)
        routing->clusters = routing->chosen_clusters = 1;
    if (routing->clusters > MOST_CLUSTERS || routing->experts % routing->clusters != 0) {
        routing->clusters = routing->experts % MOST_CLUSTERS == 0 ? MOST_CLUSTERS : 1;
        routing->chosen_clusters = dn_divide_up(routing->clusters, 2);
    }
    size_t eligible = routing->experts / routing->clusters * routing->chosen_clusters;
    routing->chosen = dn_min(routing->chosen, eligible);
}

static void shrink_experts(dn_shrinking *b, dn_experts_block *block, size_t layer, bool chooses)
{
    size_t all = block->routing.experts;
    shrink_routing(&block->routing, chooses);
    size_t E = block->routing.experts;
    dn_shrink_linear(b, &block->router, dn_uncut(E, b->out->model.width));
    dn_shrink(b, &block->correction_E, dn_uncut(E, 1));
    dn_shrink_about(b, &block->scale_E, dn_uncut(E, 1), 1, 0.4F);
    dn_shrink_norm(b, &block->router_norm, b->out->model.width);
    dn_shrink_linear(b, &block->shared_gate, dn_uncut(1, b->out->model.width));
    for (size_t e = 0; e < E; e++) {
        b->out->experts[layer][e] = block->experts_E[e * all / E];
        shrink_mlp(b, &b->out->experts[layer][e], DN_MINIATURE_WIDTH / 2);
    }
    shrink_mlp(b, &block->shared, DN_MINIATURE_WIDTH);
    block->experts_E = b->out->experts[layer];
    block->held = (dn_range){0, E};
    block->activation.limit = CLAMP;
    b->out->choosing = chooses ? block : NULL;
}

void dn_shrink_layer(dn_shrinking *b, size_t from, size_t index, bool chooses)
{
    dn_layer *layer = &b->out->layers[index];
    *layer = b->pattern->model->layers[from];
    size_t D = b->out->model.width, inputs = D;
    for (size_t i = 0; i < layer->block_count; i++) {
        dn_model_block *block = &layer->blocks[i];
        dn_note_trait(b, block->kind);
        shrink_branch(b, &block->branch);
        switch (block->kind) {
        case DN_NORM_BLOCK:
            dn_shrink_norm(b, &block->norm, inputs = D);
            break;
        case DN_JOIN_BLOCK:
            dn_shrink_norm(b, &block->join.embedding_norm, D);
            dn_shrink_norm(b, &block->join.state_norm, D);
            dn_shrink_linear(b, &block->join.projection, dn_uncut(D, inputs = 2 * D));
            break;
        case DN_ATTENTION_BLOCK:
            shrink_attention(b, &block->attention, inputs, index);
            break;
        case DN_LATENT_BLOCK:
            shrink_latent(b, &block->latent, inputs, index);
            break;
        case DN_MLP_BLOCK:
            shrink_mlp(b, &block->mlp.weights, DN_MINIATURE_WIDTH);
            block->mlp.activation.limit = CLAMP;
            break;
        case DN_DELTA_BLOCK:
            shrink_delta(b, &block->delta, inputs);
            break;
        case DN_TOKEN_INPUT_BLOCK:
            shrink_token_input(b, &block->token_input);
            break;
        case DN_ADDEND_BLOCK:
            block->addend = b->out->model.addend_count;
            break;
        case DN_SCALE_BLOCK:
            dn_shrink_about(b, &block->scale, dn_uncut(1, 1), 0.7F, 0.1F);
            break;
        case DN_EXPERTS_BLOCK:
            shrink_experts(b, &block->experts, index, chooses);
            break;
        }
    }
}
