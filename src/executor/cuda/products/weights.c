#include "executor/cuda/products/weights.h"

#include "executor/cuda/products/pack.h"

#include <stdlib.h>

enum {
    ALIGNMENT = 256,
    STAGING_BYTES = 2 << 20,
    MOST_SIZE = 1 << 24, /* of rows or columns, so that offsets in a strip fit 32 bits */
    ORDER_NEIGHBOURS = 4
};

static size_t order_bytes(const dn_cuda_matrix *matrix)
{
    return matrix->recipe.order ? matrix->columns * sizeof *matrix->recipe.order : 0;
}

size_t dn_cuda_stored_bytes(const dn_cuda_matrix *matrix)
{
    return dn_round_up(dn_cuda_matrix_bytes(matrix), ALIGNMENT) +
           dn_round_up(order_bytes(matrix), ALIGNMENT);
}

bool dn_cuda_matrices_agree(const dn_cuda_matrix *a, const dn_cuda_matrix *b)
{
    return a->packing == b->packing && a->columns == b->columns && a->scale_step == b->scale_step &&
           a->scale_shift == b->scale_shift && a->centre == b->centre &&
           memcmp(a->levels, b->levels, sizeof a->levels) == 0 &&
           a->recipe.order == b->recipe.order && a->recipe.rotated == b->recipe.rotated &&
           a->recipe.is_bounded == b->recipe.is_bounded &&
           a->recipe.clamp.least == b->recipe.clamp.least &&
           a->recipe.clamp.most == b->recipe.clamp.most &&
           dn_rounding_equal(&a->recipe.rounding, &b->recipe.rounding);
}

static dn_cuda_matrix choose_layout(const dn_model *shard, dn_weight_id id,
                                    const dn_weight_form *form, const dn_model_setup *setup)
{
    dn_weight_role role = shard->weights[id].role;
    if (role == DN_WEIGHT_NORM || role == DN_WEIGHT_BIAS || role == DN_WEIGHT_ROUTER)
        return dn_cuda_flat_matrix(form);
    bool is_only_read =
        (id == shard->embedding || role == DN_WEIGHT_EMBEDDING) && id != shard->head;
    dn_cuda_matrix matrix = setup->dtype == DN_DTYPE_FLOAT32 || is_only_read
                                ? dn_cuda_plain_matrix(form)
                                : dn_cuda_tensor_matrix(form);
    matrix.recipe = (dn_input_recipe){.order = form->order,
                                      .rotated = form->rotated,
                                      .is_bounded = shard->weights[id].bounds != NULL};
    if (setup->activation_quant == DN_ACTIVATIONS_CHECKPOINT)
        matrix.recipe.rounding = form->rounding;
    return matrix;
}

/* The parts of a projection have equal orders as a rule, and then share their input. */
static void share_order(dn_cuda_weights *weights, dn_cuda_matrix *matrix)
{
    for (size_t back = 2;
         matrix->recipe.order && back <= dn_min(weights->part_count, ORDER_NEIGHBOURS); back++) {
        const dn_cuda_matrix *other =
            &weights->table[weights->part_ids[weights->part_count - back]];
        if (order_bytes(other) == order_bytes(matrix) &&
            memcmp(other->recipe.order, matrix->recipe.order, order_bytes(matrix)) == 0)
            matrix->recipe.order = other->recipe.order;
    }
}

dunlin_status dn_cuda_weights_plan(dn_cuda_weights *weights, const dn_model *shard,
                                   const dn_model_setup *setup, dunlin_error *error)
{
    size_t count = shard->weight_count;
    *weights = (dn_cuda_weights){.shard = shard,
                                 .table = calloc(count, sizeof *weights->table),
                                 .count = count,
                                 .parts = calloc(count, sizeof *weights->parts),
                                 .part_ids = calloc(count, sizeof *weights->part_ids)};
    if (!weights->table || !weights->parts || !weights->part_ids)
        return dn_fail_memory(error);
    for (dn_weight_id id = 1; id < count; id++) {
        const dn_weight *weight = &shard->weights[id];
        if (!weight->rows.count)
            continue;
        dn_weight_part *part = &weights->parts[weights->part_count];
        weights->part_ids[weights->part_count++] = id;
        DN_TRY(dn_weight_open(weight->source, weight->rows, weight->columns, &setup->conversion,
                              part, error));
        const dn_weight_form *form = &part->form;
        if (form->rows > MOST_SIZE || form->columns > MOST_SIZE)
            return dn_fail(
                error, DUNLIN_ERROR_UNSUPPORTED,
                "%s has %zu rows and %zu columns, but the CUDA executor takes at most %d",
                weight->name, form->rows, form->columns, MOST_SIZE);
        weights->table[id] = choose_layout(shard, id, form, setup);
        share_order(weights, &weights->table[id]);
        weights->bytes = dn_size_sum(weights->bytes, dn_cuda_stored_bytes(&weights->table[id]));
    }
    return DUNLIN_OK;
}

/* A thread packs into one half of its pinned memory while the other is being copied. */
typedef struct {
    uint8_t *halves[2];
    dn_cuda_event *copied[2];
    size_t half, used;
} staging;

typedef struct {
    const dn_cuda_weights *weights;
    dn_cuda_context *cuda;
    pthread_mutex_t lock; /* of `cuda` */
    staging *of_thread;
    size_t half_bytes;
} upload;

/* A failure sticks in the context, which reports it after the load. */
static void switch_halves(upload *load, staging *own)
{
    dunlin_error ignored;
    pthread_mutex_lock(&load->lock);
    dn_cuda_record(load->cuda, own->copied[own->half]);
    own->half ^= 1;
    own->used = 0;
    (void)dn_cuda_wait(load->cuda, own->copied[own->half], &ignored);
    pthread_mutex_unlock(&load->lock);
}

static void take_rows(void *context, size_t thread, size_t part, const dn_weight_rows *rows)
{
    upload *load = context;
    staging *own = &load->of_thread[thread];
    const dn_cuda_weights *weights = load->weights;
    const dn_cuda_matrix *matrix = &weights->table[weights->part_ids[part]];
    size_t strip_bytes = matrix->strip_bytes;
    for (size_t row = 0; row < rows->rows;) {
        if (own->used + strip_bytes > load->half_bytes)
            switch_halves(load, own);
        uint8_t *from = own->halves[own->half] + own->used;
        size_t offset = (size_t)(matrix->data - weights->memory) +
                        (rows->first_row + row) / DN_STRIP_ROWS * strip_bytes,
               bytes = 0;
        for (; row < rows->rows && own->used + bytes + strip_bytes <= load->half_bytes;
             row += DN_STRIP_ROWS, bytes += strip_bytes)
            dn_cuda_pack_strip(matrix, &weights->parts[part].form, rows, row, from + bytes);
        own->used += bytes;
        pthread_mutex_lock(&load->lock);
        dn_cuda_upload(load->cuda, weights->memory + offset, from, bytes);
        pthread_mutex_unlock(&load->lock);
    }
}

static dunlin_status stream_values(const dn_cuda_weights *weights, dn_cuda_context *cuda,
                                   dn_pool *pool, dunlin_error *error)
{
    size_t threads = dn_pool_threads(pool);
    upload load = {weights, cuda, PTHREAD_MUTEX_INITIALIZER, calloc(threads, sizeof(staging)),
                   dn_min(STAGING_BYTES, weights->bytes / 4)};
    if (!load.of_thread)
        return dn_fail_memory(error);
    for (size_t id = 0; id < weights->count; id++)
        load.half_bytes = dn_max(load.half_bytes, weights->table[id].strip_bytes);
    load.half_bytes = dn_round_up(load.half_bytes + 1, ALIGNMENT);
    uint8_t *pinned =
        dn_cuda_allocate_pinned(cuda, 2 * threads * load.half_bytes, "loading weights");
    for (size_t i = 0; pinned && i < 2 * threads; i++) {
        load.of_thread[i / 2].halves[i % 2] = pinned + i * load.half_bytes;
        load.of_thread[i / 2].copied[i % 2] = dn_cuda_create_event(cuda, false);
    }
    dunlin_status status = dn_cuda_status(cuda, error);
    if (status == DUNLIN_OK)
        status =
            dn_weights_read(weights->parts, weights->part_count, pool, take_rows, &load, error);
    dn_cuda_free(cuda, pinned);
    for (size_t i = 0; i < 2 * threads; i++)
        dn_cuda_free(cuda, load.of_thread[i / 2].copied[i % 2]);
    free(load.of_thread);
    return status == DUNLIN_OK ? dn_cuda_wait(cuda, NULL, error) : status;
}

static void read_bounds(dn_cuda_weights *weights)
{
    for (size_t id = 1; id < weights->count; id++) {
        const dn_bounds *bounds = weights->shard->weights[id].bounds;
        if (!bounds)
            continue;
        weights->table[id].recipe.clamp = (dn_interval){bounds->least_input, bounds->most_input};
        weights->table[id].output_clamp = (dn_interval){bounds->least_output, bounds->most_output};
    }
}

/* Gives matrices and orders their addresses, and copies the orders. */
static void place(dn_cuda_weights *weights, dn_cuda_context *cuda)
{
    uint8_t *at = weights->memory;
    for (size_t part = 0; part < weights->part_count; part++) {
        dn_cuda_matrix *matrix = &weights->table[weights->part_ids[part]];
        uint8_t *order_at = at + dn_round_up(dn_cuda_matrix_bytes(matrix), ALIGNMENT);
        const uint32_t *order = matrix->recipe.order;
        matrix->data = at;
        at += dn_cuda_stored_bytes(matrix);
        if (!order)
            continue;
        size_t owner = part;
        while (weights->parts[owner].form.order != order)
            owner--;
        if (owner == part)
            dn_cuda_upload(cuda, order_at, order, order_bytes(matrix));
        matrix->recipe.order = owner == part
                                   ? (const void *)order_at
                                   : weights->table[weights->part_ids[owner]].recipe.order;
    }
}

static void close_parts(dn_cuda_weights *weights)
{
    for (size_t part = 0; part < weights->part_count; part++)
        dn_weight_close(&weights->parts[part]);
    weights->part_count = 0;
}

dunlin_status dn_cuda_weights_load(dn_cuda_weights *weights, dn_cuda_context *cuda, dn_pool *pool,
                                   dunlin_error *error)
{
    size_t table_bytes = weights->count * sizeof *weights->table;
    weights->memory = dn_cuda_allocate(cuda, dn_max(weights->bytes, 1), "the weights");
    weights->card_table = dn_cuda_allocate(cuda, table_bytes, "the weights");
    DN_TRY(dn_cuda_status(cuda, error));
    read_bounds(weights);
    place(weights, cuda);
    dn_cuda_upload(cuda, weights->card_table, weights->table, table_bytes);
    DN_TRY(stream_values(weights, cuda, pool, error));
    close_parts(weights);
    return DUNLIN_OK;
}

void dn_cuda_weights_free(dn_cuda_weights *weights)
{
    close_parts(weights);
    free(weights->parts);
    free(weights->part_ids);
    free(weights->table);
}
