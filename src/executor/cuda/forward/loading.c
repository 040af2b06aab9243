#include "executor/cuda/forward/loading.h"

#include "executor/common/sharding.h"
#include "executor/cuda/attention/schedule.h"
#include "executor/cuda/delta/delta.h"
#include "executor/cuda/forward/attention.h"

#include <stdlib.h>

enum { PAGE_UNIT = 128 }; /* a cache line */

static bool has_experts(const dn_model *model)
{
    for (size_t i = 0; i < model->own_layers.count; i++) {
        const dn_layer *layer = &model->layers[model->own_layers.first + i];
        for (size_t j = 0; j < layer->block_count; j++)
            if (layer->blocks[j].kind == DN_EXPERTS_BLOCK)
                return true;
    }
    return false;
}

static size_t intern_shape(dn_cuda_decoder *decoder, const dn_cuda_attention_shape *shape)
{
    for (size_t i = 0; i < decoder->shape_count; i++)
        if (dn_cuda_same_shape(&decoder->shapes[i], shape))
            return i;
    decoder->shapes[decoder->shape_count] = *shape;
    return decoder->shape_count++;
}

static void widen_rows(dn_cuda_decoder *decoder, size_t projected, size_t attended)
{
    decoder->projected_stride = dn_max(decoder->projected_stride, projected);
    decoder->attended.stride =
        dn_max(decoder->attended.stride, dn_round_up(attended, DN_CUDA_ROW_UNIT));
}

static dunlin_status plan_attention(dn_cuda_decoder *decoder, const dn_model_block *block,
                                    dn_float_type cache_type, const dn_cuda_device *device,
                                    dn_cuda_layer *layer, dunlin_error *error)
{
    const dn_model *model = &decoder->model;
    dn_cuda_attention_shape shape;
    DN_TRY(dn_cuda_attention_shape_of(model, block, cache_type, decoder->attended.type, device,
                                      &shape, error));
    /* A choice of keys names their pages. */
    if (shape.chosen && block->latent.indexer.reuses && decoder->tables.full > 1)
        return dn_fail(error, DUNLIN_ERROR_UNSUPPORTED,
                       "indexer_types shares keys between layers, which the device cuda cannot "
                       "beside sliding windows; choose the device cpu");
    layer->shape = intern_shape(decoder, &shape);
    widen_rows(decoder, dn_cuda_projected_columns(model, block),
               shape.heads * dn_round_up(shape.value_dims, DN_CUDA_ROW_UNIT));
    if (dn_borrows_cache(block))
        return DUNLIN_OK;
    if (dn_cuda_makes_choice(block)) {
        const dn_indexer *indexer = &block->latent.indexer;
        layer->index = dn_cuda_index_shape_of(indexer, cache_type, decoder->attended.type);
        decoder->token_bytes += indexer->head_dim * dn_float_bytes(layer->index.key_type);
    }
    size_t bytes = shape.kv_heads * shape.head_bytes + layer->index.page_bytes;
    decoder->place_bytes = dn_max(decoder->place_bytes,
                                  dn_round_up(dn_divide_up(bytes, layer->place.count), PAGE_UNIT));
    decoder->token_bytes += dn_cuda_token_bytes(&shape);
    return DUNLIN_OK;
}

static dunlin_status plan_delta(dn_cuda_decoder *decoder, const dn_delta_block *block,
                                dn_cuda_layer *layer, dunlin_error *error)
{
    DN_TRY(dn_cuda_delta_shape_of(block, decoder->limits.tail, &layer->delta, error));
    widen_rows(decoder, layer->delta.row_floats, block->value_heads * block->value_dim);
    layer->in_slot = decoder->slot_floats;
    decoder->slot_floats += layer->delta.slot_floats;
    return DUNLIN_OK;
}

static dunlin_status find_places(dn_cuda_decoder *decoder, dunlin_error *error)
{
    const dn_model *model = &decoder->model;
    dn_page_place *places = calloc(model->layer_count + 1, sizeof *places);
    if (!places)
        return dn_fail_memory(error);
    decoder->place_count = dn_place_layers(model, decoder->tables, places);
    for (size_t i = 0; i < model->layer_count; i++)
        decoder->layers[i].place = places[i];
    free(places);
    return DUNLIN_OK;
}

static dunlin_status plan_layers(dn_cuda_decoder *decoder, dn_float_type cache_type,
                                 const dn_cuda_device *device, dunlin_error *error)
{
    const dn_model *model = &decoder->model;
    decoder->layers = calloc(model->layer_count + 1, sizeof *decoder->layers);
    decoder->shapes = calloc(model->layer_count + 1, sizeof *decoder->shapes);
    if (!decoder->layers || !decoder->shapes)
        return dn_fail_memory(error);
    DN_TRY(find_places(decoder, error));
    for (size_t i = model->own_layers.first; dn_range_has(model->own_layers, i); i++) {
        const dn_model_block *cached = dn_cached_block(&model->layers[i]);
        const dn_delta_block *delta = dn_recurrent_block(&model->layers[i]);
        if (cached)
            DN_TRY(plan_attention(decoder, cached, cache_type, device, &decoder->layers[i], error));
        if (delta)
            DN_TRY(plan_delta(decoder, delta, &decoder->layers[i], error));
    }
    decoder->page_bytes = dn_size_product(decoder->place_count, decoder->place_bytes);
    return DUNLIN_OK;
}

static void plan_states(dn_cuda_decoder *draft, dn_float_type cache_type)
{
    dn_cuda_states *states = &draft->states;
    states->type = cache_type == DN_F32 ? DN_F32 : DN_BF16;
    states->width = (uint32_t)draft->model.width;
    size_t bytes = states->width * dn_float_bytes(states->type);
    draft->token_bytes += bytes;
    draft->page_bytes += dn_round_up(DN_PAGE_TOKENS * bytes, PAGE_UNIT);
    states->page_bytes = draft->page_bytes;
}

/* Before the decoder has a context, this only adds up the sizes. */
static void *take(dn_cuda_decoder *decoder, size_t count, size_t item_bytes)
{
    size_t bytes = dn_size_product(count, item_bytes);
    if (!bytes)
        return NULL;
    if (decoder->cuda)
        return dn_cuda_allocate(decoder->cuda, bytes, "work space");
    decoder->work_bytes = dn_size_sum(decoder->work_bytes, dn_cuda_allocated_bytes(bytes));
    return NULL;
}

static void *take_zeros(dn_cuda_decoder *decoder, size_t count, size_t item_bytes)
{
    void *zeros = take(decoder, count, item_bytes);
    if (zeros)
        dn_cuda_fill(decoder->cuda, zeros, 0, count * item_bytes);
    return zeros;
}

static void *take_copy(dn_cuda_decoder *decoder, const void *items, size_t count, size_t item_bytes)
{
    void *copy = items ? take(decoder, count, item_bytes) : NULL;
    if (copy)
        dn_cuda_upload(decoder->cuda, copy, items, count * item_bytes);
    return copy;
}

/* Returns the bytes of a token's index queries. */
static size_t lay_out_indexers(dn_cuda_decoder *decoder)
{
    const dn_model *model = &decoder->model;
    size_t query_bytes = 0, chosen = 0;
    for (size_t i = model->own_layers.first; dn_range_has(model->own_layers, i); i++) {
        const dn_cuda_index_shape *index = &decoder->layers[i].index;
        if (!index->scorer)
            continue;
        const dn_indexer *indexer = &dn_cached_block(&model->layers[i])->latent.indexer;
        if (indexer->chosen >= decoder->limits.length)
            continue;
        chosen = dn_max(chosen, indexer->chosen);
        query_bytes =
            dn_max(query_bytes, indexer->heads * index->dims * dn_float_bytes(index->query_type));
    }
    decoder->chosen_TS = take(decoder, decoder->limits.tokens, chosen * sizeof(uint32_t));
    if (chosen)
        decoder->index_score_TS =
            take(decoder, dn_cuda_score_floats(decoder->limits), sizeof(float));
    return query_bytes;
}

static void lay_out_attention(dn_cuda_decoder *decoder)
{
    size_t query_bytes = lay_out_indexers(decoder);
    size_t state_bytes = 0, arrivals = 0, totals_bytes = 0;
    for (size_t i = 0; i < decoder->shape_count; i++) {
        const dn_cuda_attention_shape *shape = &decoder->shapes[i];
        size_t states = dn_cuda_most_states(shape, decoder->limits) * shape->kv_heads;
        query_bytes = dn_max(query_bytes, shape->heads * shape->row_dims *
                                              dn_float_bytes(dn_cuda_query_type(shape)));
        state_bytes = dn_max(state_bytes, states * shape->state_bytes);
        arrivals = dn_max(arrivals, states);
        for (size_t form = 0; form < DN_CUDA_FORMS; form++)
            totals_bytes = dn_max(totals_bytes, shape->forms[form].totals_bytes);
    }
    size_t T = decoder->limits.tokens;
    decoder->projected = take(decoder, T, decoder->projected_stride * sizeof(float));
    decoder->queries = take(decoder, T, query_bytes);
    decoder->attended.at =
        take(decoder, T, decoder->attended.stride * dn_float_bytes(decoder->attended.type));
    decoder->query_squares_T = take(decoder, T, sizeof(float));
    decoder->key_squares_T = take(decoder, T, sizeof(float));
    decoder->attention_states = take(decoder, state_bytes, 1);
    decoder->attention_totals = take(decoder, totals_bytes, 1);
    decoder->arrivals = take_zeros(decoder, arrivals, sizeof(uint32_t));
}

static void lay_out_fp8_scales(dn_cuda_decoder *decoder)
{
    const dn_model *model = &decoder->model;
    for (size_t i = model->own_layers.first; dn_range_has(model->own_layers, i); i++) {
        const dn_model_block *block = dn_cached_block(&model->layers[i]);
        dn_cuda_cache *cache = &decoder->layers[i].cache;
        const dn_cuda_attention_shape *shape = &decoder->shapes[decoder->layers[i].shape];
        if (!block || dn_borrows_cache(block) || shape->cache_type != DN_FP8)
            continue;
        if (shape->is_latent) {
            cache->key_scale_K = cache->value_scale_K =
                take_copy(decoder, block->latent.key_scale, 1, sizeof(float));
            continue;
        }
        cache->key_scale_K =
            take_copy(decoder, block->attention.key_scale_K, shape->kv_heads, sizeof(float));
        cache->value_scale_K =
            take_copy(decoder, block->attention.value_scale_K, shape->kv_heads, sizeof(float));
    }
}

static void lay_out_encoding(dn_cuda_decoder *decoder)
{
    const dn_model *model = &decoder->model;
    const dn_encoding *encoding = &model->encoding;
    size_t T = decoder->limits.tokens;
    if (encoding->patches.matrix || model->addend_count)
        decoder->embedded = take(decoder, T, dn_embedding_width(model) * sizeof(float));
    if (encoding->is_encoder)
        decoder->normed = take(decoder, T,
                               dn_round_up(model->width, DN_CUDA_ROW_UNIT) *
                                   dn_float_bytes(decoder->attended.type));
    if (encoding->merger_count)
        decoder->merged =
            take(decoder, T / encoding->merged, dn_state_width(model) * sizeof(float));
}

static void lay_out(dn_cuda_decoder *decoder)
{
    const dn_model *model = &decoder->model;
    size_t T = decoder->limits.tokens, row_bytes = model->width * sizeof(float);
    decoder->upload = take(decoder, decoder->upload_bytes, 1);
    for (size_t i = 0; i < model->rope_count; i++) {
        const dn_rope *rope = &model->ropes[i];
        size_t frequencies = (rope->short_length ? 2 : 1) * (rope->dims / 2);
        decoder->ropes[i] = (dn_cuda_rope){.dims = (uint32_t)rope->dims,
                                           .amplitude = rope->amplitude,
                                           .has_long_table = rope->short_length > 0};
        decoder->ropes[i].frequencies =
            take_copy(decoder, rope->frequencies, frequencies, sizeof(float));
        decoder->ropes[i].axes = take_copy(decoder, rope->axes, rope->dims / 2, sizeof(uint8_t));
        decoder->ropes[i].turns = take(decoder, T, rope->dims * sizeof(float));
    }
    decoder->id_T = take(decoder, T, sizeof(int32_t));
    decoder->whole_id_T = take(decoder, T, sizeof(int32_t));
    decoder->drawn = take_zeros(decoder, T, sizeof(int32_t));
    decoder->token_V = take_copy(decoder, model->token_V, model->vocab, sizeof(int32_t));
    decoder->stream_TD = take(decoder, T, row_bytes);
    decoder->logits = take(decoder, decoder->window_rows, decoder->logit_stride * sizeof(float));
    if (decoder->reader)
        decoder->taps = take(decoder, T * decoder->reader->tap_count, row_bytes);
    if (model->features.tap_count) {
        decoder->joined = take(decoder, 2 * T, row_bytes);
        decoder->states.fed_back = take(decoder, decoder->limits.spans, row_bytes);
    }
    lay_out_encoding(decoder);
    lay_out_attention(decoder);
    lay_out_fp8_scales(decoder);
}

static dn_cuda_crossing_sizes crossing_sizes(const dn_cuda_decoder *decoder)
{
    return (dn_cuda_crossing_sizes){decoder->mesh, decoder->limits.tokens, decoder->model.width,
                                    decoder->shares_experts};
}

dunlin_status dn_cuda_decoder_plan(dn_cuda_decoder *decoder, const dn_executor_setup *setup,
                                   const dn_cuda_decoder *target, size_t window_rows,
                                   dunlin_error *error)
{
    const dn_model_setup *own = &setup->models[target ? DN_DRAFT : DN_TARGET];
    const dn_model *draft = target ? NULL : setup->models[DN_DRAFT].model;
    const dn_model *model = &decoder->model;
    decoder->mesh = target ? DN_ONE_RANK : setup->mesh;
    decoder->limits = setup->limits;
    decoder->tables = dn_page_tables_for(own->model, target != NULL);
    decoder->window_rows = window_rows;
    decoder->target = target;
    decoder->reader = draft && draft->features.tap_count ? &draft->features : NULL;
    DN_TRY(
        dn_model_shard(own->model, dn_sharding_at(&decoder->mesh, draft), &decoder->model, error));
    decoder->shares_experts = decoder->mesh.replicas > 1 && has_experts(model);
    size_t tokens = setup->limits.tokens * (decoder->shares_experts ? decoder->mesh.replicas : 1);
    DN_TRY(dn_cuda_products_plan(model, own, tokens, &decoder->products, error));
    if (!target)
        DN_TRY(dn_cuda_plan_adapters(decoder->products, setup, error));

    decoder->attended.type = dn_cuda_operand_type(decoder->products);
    DN_TRY(plan_layers(decoder, own->kv_type, (const dn_cuda_device *)setup->device, error));
    if (model->features.tap_count)
        plan_states(decoder, own->kv_type);
    const dn_model *head_owner = &dn_cuda_head_owner(decoder)->model;
    decoder->logit_stride =
        dn_round_up(head_owner->weights[head_owner->head].rows.count, DN_CUDA_ROW_UNIT);
    widen_rows(decoder, (model->encoding.merger_count ? 2 : 1) * model->width, 0);
    decoder->projected_stride = dn_round_up(decoder->projected_stride, DN_CUDA_ROW_UNIT);
    decoder->upload_bytes = dn_cuda_most_upload_bytes(decoder);
    decoder->work_bytes = dn_cuda_scratch_bytes(decoder->products);
    if (dn_cuda_meets_ranks(decoder))
        decoder->work_bytes =
            dn_size_sum(decoder->work_bytes, dn_cuda_crossing_bytes(crossing_sizes(decoder)));
    lay_out(decoder);
    return DUNLIN_OK;
}

static void place_layers(dn_cuda_decoder *decoder)
{
    const dn_model *model = &decoder->model;
    for (size_t i = model->own_layers.first; dn_range_has(model->own_layers, i); i++) {
        const dn_model_block *block = dn_cached_block(&model->layers[i]);
        const dn_cuda_attention_shape *shape = &decoder->shapes[decoder->layers[i].shape];
        dn_page_place place = decoder->layers[i].place;
        dn_cuda_cache *cache = &decoder->layers[i].cache;
        if (block && dn_borrows_cache(block)) {
            *cache = decoder->layers[block->attention.cache_layer].cache;
            continue;
        }
        cache->base = decoder->pages + place.place * decoder->place_bytes;
        cache->page_bytes = decoder->page_bytes;
        cache->head_bytes = (uint32_t)shape->head_bytes;
        cache->heads = (uint32_t)shape->kv_heads;
        cache->table = (uint32_t)place.table;
        cache->dims = (uint32_t)shape->row_dims;
        cache->type = shape->cache_type;
        cache->is_latent = shape->is_latent;
    }
    decoder->states.in_first_page = decoder->pages + decoder->place_count * decoder->place_bytes;
}

dunlin_status dn_cuda_decoder_load(dn_cuda_decoder *decoder, const dn_executor_setup *setup,
                                   dn_cuda_context *cuda, dunlin_error *error)
{
    decoder->cuda = cuda;
    /* What is quick to get comes first, so that a shortage shows before the weights are read. */
    lay_out(decoder);
    decoder->pages =
        dn_cuda_allocate(cuda, dn_size_product(setup->pages, decoder->page_bytes), "the KV cache");
    if (decoder->slot_floats)
        decoder->slots = dn_cuda_allocate(
            cuda, dn_size_product(setup->slots, decoder->slot_floats * sizeof(float)),
            "recurrent states");
    if (dn_cuda_meets_ranks(decoder))
        DN_TRY(dn_cuda_crossing_open(cuda, crossing_sizes(decoder), &decoder->crossing, error));
    DN_TRY(dn_cuda_status(cuda, error));
    place_layers(decoder);
    return dn_cuda_products_load(decoder->products, cuda, setup->pool, error);
}

void dn_cuda_decoder_free(dn_cuda_decoder *decoder)
{
    dn_cuda_products_free(decoder->products);
    dn_shard_free(&decoder->model);
    free(decoder->layers);
    free(decoder->shapes);
    dn_cuda_crossing_free(decoder->crossing);
}
