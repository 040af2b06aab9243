#include "model/shard.h"

#include <stdlib.h>

/* A shard starts with no rows of any weight, and each block then takes its own. */
typedef struct {
    const dn_model *whole;
    dn_sharding sharding;
    dn_weight *weights;
    dunlin_error *error;
} cutting;

static void take_all(const cutting *cut, dn_weight_id id)
{
    cut->weights[id] = cut->whole->weights[id];
}

static void take_linear(const cutting *cut, dn_linear linear)
{
    take_all(cut, linear.matrix);
    take_all(cut, linear.bias);
}

static void take_norm(const cutting *cut, dn_norm norm)
{
    take_all(cut, norm.weight);
    take_all(cut, norm.bias);
}

/* `range` is along the weight's shard axis. */
static void take_range(const cutting *cut, dn_weight_id id, dn_range range)
{
    take_all(cut, id);
    dn_weight *weight = &cut->weights[id];
    if (weight->axis != DN_SHARD_NOTHING)
        *(weight->axis == DN_SHARD_ROWS ? &weight->rows : &weight->columns) = range;
}

static void slice_linear(const cutting *cut, dn_linear linear, dn_range range)
{
    take_range(cut, linear.matrix, range);
    if (cut->weights[linear.matrix].axis != DN_SHARD_COLUMNS)
        take_range(cut, linear.bias, range);
    else if (range.first == 0)
        take_all(cut, linear.bias);
}

static dn_range values_of(dn_range heads, size_t width)
{
    return (dn_range){heads.first * width, heads.count * width};
}

/* With fewer KV heads than slices, several slices hold one, and share out its query heads. */
static dunlin_status share_heads(const cutting *cut, size_t N, size_t K, dn_range *heads,
                                 dn_range *kv_heads)
{
    dn_portion slice = cut->sharding.slice;
    if (slice.count > N)
        return dn_fail_field(cut->error, "tensor_parallel_size",
                             "tensor_parallel_size is %zu, but the model has only %zu attention "
                             "heads",
                             slice.count, N);
    if (K >= slice.count) {
        *kv_heads = dn_share(K, slice.count, slice.index);
        *heads = values_of(*kv_heads, N / K);
        return DUNLIN_OK;
    }
    size_t kv_head = 0;
    while (!dn_range_has(dn_share(slice.count, K, kv_head), slice.index))
        kv_head++;
    dn_range holders = dn_share(slice.count, K, kv_head);
    *kv_heads = (dn_range){kv_head, 1};
    *heads = dn_share(N / K, holders.count, slice.index - holders.first);
    heads->first += kv_head * (N / K);
    return DUNLIN_OK;
}

static dunlin_status cut_attention(const cutting *cut, dn_attention_block *block, bool is_own)
{
    dn_range heads = {0}, kv_heads = {0};
    DN_TRY(share_heads(cut, block->heads, block->kv_heads, &heads, &kv_heads));
    block->whole_heads = block->heads;
    block->whole_kv_heads = block->kv_heads;
    block->first_head = heads.first;
    block->first_kv_head = kv_heads.first;
    block->heads = heads.count;
    block->kv_heads = kv_heads.count;
    if (block->key_scale_K)
        block->key_scale_K += kv_heads.first;
    if (block->value_scale_K)
        block->value_scale_K += kv_heads.first;
    if (!is_own)
        return DUNLIN_OK;
    slice_linear(cut, block->query, values_of(heads, block->head_dim));
    slice_linear(cut, block->gate, values_of(heads, block->head_dim));
    if (block->norms_span_heads)
        take_linear(cut, block->key);
    else
        slice_linear(cut, block->key, values_of(kv_heads, block->head_dim));
    slice_linear(cut, block->value, values_of(kv_heads, block->head_dim));
    slice_linear(cut, block->output, values_of(heads, block->head_dim));
    take_range(cut, block->sinks_N, heads);
    take_norm(cut, block->query_norm);
    take_norm(cut, block->key_norm);
    take_norm(cut, block->value_norm);
    return DUNLIN_OK;
}

static void take_indexer(const cutting *cut, const dn_indexer *indexer)
{
    take_linear(cut, indexer->query);
    take_linear(cut, indexer->key);
    take_linear(cut, indexer->weights);
    take_norm(cut, indexer->key_norm);
}

static dunlin_status cut_latent(const cutting *cut, dn_latent_block *block, bool is_own)
{
    dn_range heads = {0}, kv_heads = {0};
    DN_TRY(share_heads(cut, block->heads, 1, &heads, &kv_heads));
    block->heads = heads.count;
    block->key_up_N += heads.first;
    block->value_up_N += heads.first;
    if (!is_own)
        return DUNLIN_OK;
    take_linear(cut, block->query_down);
    take_linear(cut, block->latent);
    take_norm(cut, block->query_norm);
    take_norm(cut, block->latent_norm);
    take_indexer(cut, &block->indexer);
    size_t head_dim = block->plain_dim + cut->whole->ropes[block->rope].dims;
    slice_linear(cut, block->query, values_of(heads, head_dim));
    slice_linear(cut, block->output, values_of(heads, block->value_dim));
    for (size_t n = 0; n < heads.count; n++) {
        take_all(cut, block->key_up_N[n]);
        take_all(cut, block->value_up_N[n]);
    }
    return DUNLIN_OK;
}

static dunlin_status cut_delta(const cutting *cut, dn_delta_block *block, bool is_own)
{
    dn_portion slice = cut->sharding.slice;
    if (slice.count > block->key_heads)
        return dn_fail_field(cut->error, "tensor_parallel_size",
                             "tensor_parallel_size is %zu, but the model's linear attention has "
                             "only %zu key heads",
                             slice.count, block->key_heads);
    dn_range key_heads = dn_share(block->key_heads, slice.count, slice.index);
    dn_range value_heads = values_of(key_heads, block->value_heads / block->key_heads);
    block->key_heads = key_heads.count;
    block->value_heads = value_heads.count;
    if (!is_own)
        return DUNLIN_OK;
    dn_range keys = values_of(key_heads, block->key_dim);
    dn_range values = values_of(value_heads, block->value_dim);
    slice_linear(cut, block->query, keys);
    slice_linear(cut, block->key, keys);
    slice_linear(cut, block->value, values);
    slice_linear(cut, block->gate, values);
    slice_linear(cut, block->output, values);
    slice_linear(cut, block->decay, value_heads);
    slice_linear(cut, block->strength, value_heads);
    take_range(cut, block->query_taps, values_of(keys, block->taps));
    take_range(cut, block->key_taps, values_of(keys, block->taps));
    take_range(cut, block->value_taps, values_of(values, block->taps));
    take_range(cut, block->log_rate_N, value_heads);
    take_norm(cut, block->norm);
    return DUNLIN_OK;
}

static dunlin_status take_token_input(const cutting *cut, const dn_token_input_block *block)
{
    if (cut->sharding.stage.count > 1)
        return dn_fail_field(cut->error, "pipeline_parallel_size",
                             "pipeline_parallel_size must be 1, since every layer of this model "
                             "reads the token's embedding; use tensor_parallel_size");
    take_all(cut, block->table);
    take_linear(cut, block->projection);
    take_linear(cut, block->gate);
    take_linear(cut, block->down);
    take_norm(cut, block->norm);
    return DUNLIN_OK;
}

static dunlin_status slice_mlp(const cutting *cut, const dn_mlp *mlp, dn_portion portion)
{
    if (!mlp->up.matrix)
        return DUNLIN_OK;
    const dn_weight *up = &cut->whole->weights[mlp->up.matrix];
    if (portion.count > up->rows.count)
        return dn_fail_field(cut->error, "tensor_parallel_size",
                             "%s is %zu wide, which is too narrow to slice over %zu ranks",
                             up->name, up->rows.count, portion.count);
    dn_range range = dn_share_of_width(up->rows.count, portion.count, portion.index);
    slice_linear(cut, mlp->gate, range);
    slice_linear(cut, mlp->up, range);
    slice_linear(cut, mlp->down, range);
    return DUNLIN_OK;
}

static dunlin_status cut_experts(const cutting *cut, dn_experts_block *block, bool is_own)
{
    dn_portion portion = cut->sharding.whole_experts ? (dn_portion){0, 1} : cut->sharding.experts;
    block->held = dn_experts_held(cut->sharding, block->routing.experts);
    if (!is_own)
        return DUNLIN_OK;
    take_linear(cut, block->router);
    take_all(cut, block->correction_E);
    take_norm(cut, block->router_norm);
    take_all(cut, block->scale_E);
    take_linear(cut, block->shared_gate);
    for (size_t e = block->held.first; e < block->held.first + block->held.count; e++)
        DN_TRY(slice_mlp(cut, &block->experts_E[e], portion));
    return slice_mlp(cut, &block->shared, cut->sharding.slice);
}

/* Blocks of other stages get their shapes too, so that all of a shard's are of one slice. */
static dunlin_status cut_block(const cutting *cut, dn_model_block *block, bool is_own)
{
    if (is_own) {
        take_norm(cut, block->branch.norm);
        take_norm(cut, block->branch.sum_norm);
    }
    switch (block->kind) {
    case DN_NORM_BLOCK:
        if (is_own)
            take_norm(cut, block->norm);
        break;
    case DN_JOIN_BLOCK:
        if (is_own) {
            take_norm(cut, block->join.embedding_norm);
            take_norm(cut, block->join.state_norm);
            take_linear(cut, block->join.projection);
        }
        break;
    case DN_ATTENTION_BLOCK:
        return cut_attention(cut, &block->attention, is_own);
    case DN_LATENT_BLOCK:
        return cut_latent(cut, &block->latent, is_own);
    case DN_MLP_BLOCK:
        return is_own ? slice_mlp(cut, &block->mlp.weights, cut->sharding.slice) : DUNLIN_OK;
    case DN_DELTA_BLOCK:
        return cut_delta(cut, &block->delta, is_own);
    case DN_TOKEN_INPUT_BLOCK:
        return take_token_input(cut, &block->token_input);
    case DN_ADDEND_BLOCK:
        break;
    case DN_SCALE_BLOCK:
        if (is_own)
            take_all(cut, block->scale);
        break;
    case DN_EXPERTS_BLOCK:
        return cut_experts(cut, &block->experts, is_own);
    }
    return DUNLIN_OK;
}

static void take_encoding(const cutting *cut, const dn_encoding *encoding)
{
    take_linear(cut, encoding->patches);
    for (size_t i = 0; i < encoding->lookup_count; i++)
        take_all(cut, encoding->lookups[i]);
    for (size_t i = 0; i < encoding->merger_count; i++) {
        const dn_merger *merger = &encoding->mergers[i];
        take_norm(cut, merger->row_norm);
        take_all(cut, merger->gain);
        take_all(cut, merger->lift);
        take_norm(cut, merger->norm);
        take_linear(cut, merger->up);
        take_linear(cut, merger->down);
    }
}

/* Both are on the first stage, so that a tied head is held once and logits start near rank 0. */
static void take_ends(const cutting *cut, dn_range vocab)
{
    const dn_model *whole = cut->whole;
    dn_weight_id ends[] = {whole->embedding, whole->head};
    for (size_t i = 0; i < DN_COUNT(ends); i++) {
        /* A draft's embedding may have more rows than its head. */
        if (cut->sharding.whole_ends || cut->sharding.slice.count == 1)
            take_all(cut, ends[i]);
        else
            take_range(cut, ends[i], vocab);
    }
    take_norm(cut, whole->final_norm);
    take_norm(cut, whole->features.all_taps_norm);
    for (size_t tap = 0; tap < whole->features.tap_count; tap++)
        take_norm(cut, whole->features.tap_norms[tap]);
    take_linear(cut, whole->features.mix);
    take_norm(cut, whole->features.context_norm);
    take_encoding(cut, &whole->encoding);
}

/* One that reuses a choice of keys needs the one before it, which in turn makes the choice or
 * reuses it. */
size_t dn_first_needed(const dn_model *model, size_t layer)
{
    const dn_model_block *block = dn_cached_block(&model->layers[layer]);
    if (!block)
        return layer;
    if (block->kind == DN_LATENT_BLOCK)
        return layer - block->latent.indexer.reuses;
    return block->attention.borrows_cache ? block->attention.cache_layer : layer;
}

/* Layers form runs that no stage's edge may cut. Gives the start of the one that ends at `end`. */
static size_t run_start(const dn_model *model, size_t end)
{
    size_t start = end - 1;
    for (size_t layer = end; layer-- > start;)
        start = dn_min(start, dn_first_needed(model, layer));
    return start;
}

static size_t count_runs(const dn_model *model)
{
    size_t runs = 0;
    for (size_t end = model->layer_count; end > 0; end = run_start(model, end))
        runs++;
    return runs;
}

static dn_range layers_of(const dn_model *model, dn_portion stage)
{
    size_t run = count_runs(model), end = model->layer_count;
    dn_range own = dn_share(run, stage.count, stage.index);
    for (; run > own.first + own.count; run--)
        end = run_start(model, end);
    size_t start = end;
    for (; run > own.first; run--)
        start = run_start(model, start);
    return (dn_range){start, end - start};
}

/* In the layer that has fewest, or 0 without any. */
static size_t fewest_experts(const dn_model *model)
{
    size_t fewest = 0;
    for (const dn_layer *layer = model->layers; layer < model->layers + model->layer_count; layer++)
        for (size_t i = 0; i < layer->block_count; i++) {
            if (layer->blocks[i].kind != DN_EXPERTS_BLOCK)
                continue;
            size_t experts = layer->blocks[i].experts.routing.experts;
            fewest = fewest ? dn_min(fewest, experts) : experts;
        }
    return fewest;
}

static dunlin_status check_sharding(const dn_model *model, dn_sharding sharding,
                                    dunlin_error *error)
{
    if (model->encoding.is_encoder && sharding.slice.count * sharding.stage.count > 1)
        return dn_fail_field(
            error, sharding.slice.count > 1 ? "tensor_parallel_size" : "pipeline_parallel_size",
            "an encoder is not cut into slices or stages; use data_parallel_size");
    if (sharding.slice.count > dn_max(model->vocab, 1))
        return dn_fail_field(error, "tensor_parallel_size",
                             "tensor_parallel_size is %zu, but the model has only %zu tokens",
                             sharding.slice.count, model->vocab);
    if (sharding.stage.count > model->layer_count)
        return dn_fail_field(error, "pipeline_parallel_size",
                             "pipeline_parallel_size is %zu, but the model has only %zu layers",
                             sharding.stage.count, model->layer_count);
    if (sharding.stage.count > count_runs(model))
        return dn_fail_field(error, "pipeline_parallel_size",
                             "pipeline_parallel_size is %zu, but the model's layers share their "
                             "keys, and so part into at most %zu stages",
                             sharding.stage.count, count_runs(model));
    if (sharding.whole_experts && fewest_experts(model) < sharding.experts.count)
        return dn_fail_field(error, "enable_expert_parallel",
                             "enable_expert_parallel needs an expert for each of %zu ranks, but "
                             "the model has %zu",
                             sharding.experts.count, fewest_experts(model));
    return DUNLIN_OK;
}

dunlin_status dn_model_shard(const dn_model *whole, dn_sharding sharding, dn_model *shard,
                             dunlin_error *error)
{
    *shard = *whole;
    shard->weights = calloc(whole->weight_count, sizeof *shard->weights);
    shard->layers = calloc(whole->layer_count, sizeof *shard->layers);
    if (!shard->weights || !shard->layers)
        return dn_fail_memory(error);
    DN_TRY(check_sharding(whole, sharding, error));
    shard->own_layers = layers_of(whole, sharding.stage);
    shard->own_vocab = dn_share_of_width(whole->vocab, sharding.slice.count, sharding.slice.index);
    for (size_t id = 0; id < whole->weight_count; id++) {
        shard->weights[id] = whole->weights[id];
        shard->weights[id].rows = shard->weights[id].columns = (dn_range){0, 0};
    }
    cutting cut = {whole, sharding, shard->weights, error};
    if (sharding.stage.index == 0)
        take_ends(&cut, shard->own_vocab);
    for (size_t i = 0; i < whole->layer_count; i++) {
        dn_layer *layer = &shard->layers[i];
        *layer = whole->layers[i];
        for (size_t b = 0; b < layer->block_count; b++)
            DN_TRY(cut_block(&cut, &layer->blocks[b], dn_range_has(shard->own_layers, i)));
    }
    return DUNLIN_OK;
}

void dn_shard_free(dn_model *shard)
{
    free(shard->weights);
    free(shard->layers);
    *shard = (dn_model){0};
}
