#include "executor/cpu/packing/packed_model.h"

#include "base/words.h"
#include "executor/common/census.h"
#include "executor/common/sharding.h"
#include "executor/cpu/packing/compact.h"
#include "executor/cpu/products/float_slabs.h"

#include <stdlib.h>

/* So that a model of very many experts needs little memory beside its weights. */
enum { WEIGHTS_AT_ONCE = 1024 };

/* Of the weights that are quantised at load, bytes are rotated and nibbles lose far more
 * themselves. To a checkpoint's, one byte in every role would add over 0.002 of KL divergence. */
static dn_input_precision precision_for(const dn_model_setup *setup, dn_weight_role role)
{
    if (setup->conversion.quantize != DN_AS_STORED)
        return DN_INPUT_BYTES;
    bool tolerant = role == DN_WEIGHT_OUTPUT || role == DN_WEIGHT_GATE_UP || role == DN_WEIGHT_JOIN;
    return tolerant ? DN_INPUT_BYTES_BY_BLOCK : DN_INPUT_TWO_BYTES;
}

/* Nothing is multiplied by an encoder's embeddings. */
static bool is_only_looked_up(const dn_packed_model *packed, dn_weight_role role)
{
    return packed->setup.model->encoding.is_encoder && role == DN_WEIGHT_EMBEDDING;
}

/* Most encoders are published in F32, and BF16 instructions are twice as fast. */
static dn_matrix shape_floats(const dn_packed_model *packed, dn_weight_role role,
                              const dn_weight_form *form)
{
    const dn_kernels *kernels = &packed->compute.kernels;
    if (is_only_looked_up(packed, role))
        return dn_matrix_shape(form->type, form->rows, form->columns, 1);
    bool narrows = packed->setup.model->encoding.is_encoder && kernels->multiply_bf16 &&
                   packed->setup.dtype != DN_DTYPE_FLOAT32;
    dn_matrix matrix = dn_matrix_shape(narrows ? DN_BF16 : form->type, form->rows, form->columns,
                                       kernels->panel_rows);
    matrix.given_type = form->type;
    return matrix;
}

static dn_matrix choose_matrix(const dn_packed_model *packed, const dn_weight *weight,
                               const dn_weight_form *form)
{
    const dn_model_setup *setup = &packed->setup;
    dn_weight_role role = weight->role;
    size_t panel_rows = packed->compute.kernels.panel_rows;
    dn_matrix matrix = form->is_coded
                           ? dn_matrix_coded(form->coding, form->rows, form->columns, panel_rows)
                           : shape_floats(packed, role, form);
    matrix.bounds = weight->bounds;
    matrix.rotated = form->rotated;
    bool prefers_integers =
        setup->activation_quant == DN_ACTIVATIONS_AUTO && setup->dtype == DN_DTYPE_AUTO;
    bool w8a8 = form->is_coded && form->coding.codes == DN_CODES_BYTE &&
                form->rounding.type == DN_ROUND_INT8;
    if (setup->activation_quant == DN_ACTIVATIONS_CHECKPOINT || (prefers_integers && w8a8))
        matrix.rounding = form->rounding;
    dn_matrix_choose_input(&matrix, &packed->compute.kernels,
                           prefers_integers ? precision_for(setup, role) : DN_INPUT_EXACT);
    matrix.takes_bf16 = setup->dtype != DN_DTYPE_FLOAT32 && role != DN_WEIGHT_ROUTER &&
                        dn_can_take_bf16(&packed->compute.kernels, &matrix);
    return matrix;
}

static dunlin_status open_weight(const dn_packed_model *packed, const dn_weight *weight,
                                 dn_weight_part *part, dunlin_error *error)
{
    return dn_weight_open(weight->source, weight->rows, weight->columns, &packed->setup.conversion,
                          part, error);
}

/* Returns its bytes. */
static size_t lay_out_weight(const dn_packed_model *packed, const dn_weight *weight,
                             const dn_weight_form *form, dn_packed_weight *out, dn_arena *arena)
{
    if (dn_is_vector(weight)) {
        out->vector = dn_arena_take(arena, form->rows, sizeof(float));
        return form->rows * sizeof(float);
    }
    out->matrix = choose_matrix(packed, weight, form);
    out->matrix.panels = dn_arena_take(arena, dn_matrix_bytes(&out->matrix), 1);
    return dn_matrix_bytes(&out->matrix);
}

typedef struct {
    dn_arena measure;
    size_t part_bytes[DN_PARTS], most_columns;
    dn_format_tally formats;
    /* These leave out routers, which are always fed floats. */
    bool all_take_bf16, uses_integers;
} survey;

static void add_to_survey(survey *found, const dn_packed_model *packed, const dn_weight *weight,
                          const dn_weight_form *form)
{
    dn_packed_weight laid = {0};
    size_t bytes = lay_out_weight(packed, weight, form, &laid, &found->measure);
    found->part_bytes[weight->part] = dn_size_sum(found->part_bytes[weight->part], bytes);
    found->most_columns = dn_max(found->most_columns, laid.matrix.columns);
    dn_tally_format(&found->formats, weight, form);
    if (dn_is_vector(weight) || weight->role == DN_WEIGHT_ROUTER ||
        is_only_looked_up(packed, weight->role))
        return;
    found->all_take_bf16 &=
        laid.matrix.takes_bf16 && !dn_input_is_derived(&laid.matrix, DN_FEED_BF16);
    found->uses_integers |= laid.matrix.integer_chunk != 0;
}

static dunlin_status take_survey(const dn_packed_model *packed, const dn_model *model,
                                 survey *found, dunlin_error *error)
{
    *found = (survey){.all_take_bf16 = true};
    for (size_t id = 0; id < model->weight_count; id++) {
        const dn_weight *weight = &model->weights[id];
        if (!weight->rows.count)
            continue;
        dn_weight_part part;
        dunlin_status status = open_weight(packed, weight, &part, error);
        if (status == DUNLIN_OK)
            add_to_survey(found, packed, weight, &part.form);
        dn_weight_close(&part);
        DN_TRY(status);
    }
    return DUNLIN_OK;
}

/* By the whole model, so that all ranks choose alike. */
static void choose_arithmetic(dn_packed_model *packed, const survey *whole)
{
    const dn_model_setup *setup = &packed->setup;
    dn_compute *compute = &packed->compute;
    const char *format = dn_commonest_format(&whole->formats);
    packed->all_take_bf16 =
        whole->all_take_bf16 && (!setup->model->borrows_head || packed->target->all_take_bf16);
    /* Otherwise matrices that take BF16 derive it, and the others would gain nothing from it. */
    compute->feed = setup->dtype == DN_DTYPE_FLOAT32    ? DN_FEED_F32
                    : packed->all_take_bf16             ? DN_FEED_BF16
                    : setup->dtype == DN_DTYPE_BFLOAT16 ? DN_FEED_ROUNDED
                                                        : DN_FEED_F32;
    compute->rounds = setup->dtype != DN_DTYPE_FLOAT32;
    compute->mostly_integers = whole->uses_integers;
    compute->codes = dn_is_listed("int4, fp4", format) ? DN_CODES_NIBBLE : DN_CODES_BYTE;
}

dunlin_status dn_packed_model_plan(dn_packed_model *packed, const dn_executor_setup *setup,
                                   const dn_machine *machine, const dn_packed_model *target,
                                   dunlin_error *error)
{
    const dn_model_setup *own = &setup->models[target ? DN_DRAFT : DN_TARGET];
    *packed = (dn_packed_model){
        .mesh = target ? DN_ONE_RANK : setup->mesh,
        .compute = {.pool = setup->pool,
                    .profile = target ? NULL : setup->profile,
                    .threads = setup->threads,
                    .l2_bytes = machine->l2_bytes,
                    .kv_type = own->kv_type},
        .setup = *own,
        .adapter_limits = target ? (dn_adapter_limits){0} : setup->adapters,
        .compact = setup->compact,
        .target = target,
    };
    packed->setup.conversion.may_rotate = true;
    DN_TRY(
        dn_kernels_for(machine->features, getenv("DUNLIN_ISA"), &packed->compute.kernels, error));
    const dn_model *draft = target ? NULL : setup->models[DN_DRAFT].model;
    DN_TRY(dn_model_shard(own->model, dn_sharding_at(&packed->mesh, draft), &packed->shard, error));

    survey whole;
    DN_TRY(take_survey(packed, own->model, &whole, error));
    survey shard = whole;
    if (dn_mesh_size(&packed->mesh) > 1)
        DN_TRY(take_survey(packed, &packed->shard, &shard, error));
    packed->bytes = shard.measure.used;
    /* A borrowed head's groups are not cut, so it has no padding. */
    packed->most_columns = dn_max(shard.most_columns, own->model->width);
    packed->whole_bytes = whole.measure.used;
    memcpy(packed->part_bytes, whole.part_bytes, sizeof whole.part_bytes);
    choose_arithmetic(packed, &whole);
    /* A tower never waits for memory, nor does an encoder whose layers fit the cache. */
    const dn_encoding *encoding = &own->model->encoding;
    size_t layer_bytes =
        dn_size_sum(whole.part_bytes[DN_PART_ATTENTION], whole.part_bytes[DN_PART_MLP]);
    if (encoding->patches.matrix ||
        (encoding->is_encoder && layer_bytes <= machine->last_cache_bytes))
        packed->compact = false;
    return DUNLIN_OK;
}

static void pack_rows(void *context, size_t thread, size_t part, const dn_weight_rows *rows)
{
    (void)thread;
    dn_packed_weight *weight = &((dn_packed_weight *)context)[part];
    if (weight->vector)
        memcpy(weight->vector + rows->first_row, rows->floats, rows->rows * sizeof(float));
    else
        dn_matrix_pack(&weight->matrix, rows);
}

/* A form's order goes with its part. */
static dunlin_status keep_order(dn_matrix *matrix, const dn_weight_form *form, dunlin_error *error)
{
    if (!form->order)
        return DUNLIN_OK;
    matrix->order = malloc(form->columns * sizeof *form->order);
    if (!matrix->order)
        return dn_fail_memory(error);
    memcpy(matrix->order, form->order, form->columns * sizeof *form->order);
    return DUNLIN_OK;
}

/* The parts of weights that the shard lacks stay empty. */
static dunlin_status read_some(dn_packed_model *packed, dn_range ids, dn_weight_part *parts,
                               dunlin_error *error)
{
    dn_packed_weight *out = packed->weights + ids.first;
    for (size_t i = 0; i < ids.count; i++) {
        const dn_weight *weight = &packed->shard.weights[ids.first + i];
        if (!weight->rows.count)
            continue;
        DN_TRY(open_weight(packed, weight, &parts[i], error));
        lay_out_weight(packed, weight, &parts[i].form, &out[i], &packed->memory);
        DN_TRY(keep_order(&out[i].matrix, &parts[i].form, error));
    }
    return dn_weights_read(parts, ids.count, packed->compute.pool, pack_rows, out, error);
}

static dunlin_status read_all(dn_packed_model *packed, dunlin_error *error)
{
    size_t count = packed->shard.weight_count;
    dn_weight_part *parts = calloc(WEIGHTS_AT_ONCE, sizeof *parts);
    dunlin_status status = parts ? DUNLIN_OK : dn_fail_memory(error);
    for (size_t first = 0; status == DUNLIN_OK && first < count; first += WEIGHTS_AT_ONCE) {
        dn_range ids = {first, dn_min(WEIGHTS_AT_ONCE, count - first)};
        status = read_some(packed, ids, parts, error);
        for (size_t i = 0; i < ids.count; i++)
            dn_weight_close(&parts[i]);
    }
    free(parts);
    return status;
}

static void compact_weights(void *context, size_t thread, size_t begin, size_t end)
{
    (void)thread;
    dn_packed_model *packed = context;
    for (size_t id = begin; id < end; id++) {
        dn_weight_role role = packed->shard.weights[id].role;
        if (role != DN_WEIGHT_ROUTER && !is_only_looked_up(packed, role))
            dn_matrix_compact(&packed->weights[id].matrix, &packed->compute.kernels);
    }
}

static double matrix_bytes(const dn_packed_model *packed)
{
    double bytes = 0;
    for (size_t id = 0; id < packed->shard.weight_count; id++)
        if (packed->weights[id].matrix.rows)
            bytes += (double)dn_matrix_bytes(&packed->weights[id].matrix);
    return bytes;
}

/* From [channel][tap] to [tap][channel]. */
static dunlin_status transpose_taps(dn_packed_model *packed, dn_weight_id id, size_t taps,
                                    dunlin_error *error)
{
    size_t count = packed->shard.weights[id].rows.count, channels = count / taps;
    float *packed_taps = packed->weights[id].vector, *stored = malloc(count * sizeof *stored);
    if (!stored)
        return dn_fail_memory(error);
    memcpy(stored, packed_taps, count * sizeof *stored);
    for (size_t i = 0; i < count; i++)
        packed_taps[i % taps * channels + i / taps] = stored[i];
    free(stored);
    return DUNLIN_OK;
}

static dunlin_status pack_convolutions(dn_packed_model *packed, dunlin_error *error)
{
    dn_range own = packed->shard.own_layers;
    for (size_t i = own.first; i < own.first + own.count; i++) {
        const dn_delta_block *block = dn_recurrent_block(&packed->shard.layers[i]);
        if (!block)
            continue;
        DN_TRY(transpose_taps(packed, block->query_taps, block->taps, error));
        DN_TRY(transpose_taps(packed, block->key_taps, block->taps, error));
        DN_TRY(transpose_taps(packed, block->value_taps, block->taps, error));
    }
    return DUNLIN_OK;
}

dunlin_status dn_packed_model_load(dn_packed_model *packed, dunlin_error *error)
{
    const dn_model *shard = &packed->shard;
    packed->weights = calloc(shard->weight_count, sizeof *packed->weights);
    if (!packed->weights)
        return dn_fail_memory(error);
    packed->memory.used = packed->bytes;
    DN_TRY(dn_arena_commit(&packed->memory, "weights", error));
    DN_TRY(read_all(packed, error));
    DN_TRY(pack_convolutions(packed, error));

    double before = matrix_bytes(packed);
    if (packed->compact)
        dn_pool_for(packed->compute.pool, shard->weight_count, 1, compact_weights, packed);
    packed->compacted = 1 - matrix_bytes(packed) / before;
    packed->embedding = shard->borrows_embedding ? packed->target->embedding
                                                 : &packed->weights[shard->embedding].matrix;
    packed->head =
        shard->borrows_head ? packed->target->head : &packed->weights[shard->head].matrix;
    return DUNLIN_OK;
}

void dn_packed_model_free(dn_packed_model *packed)
{
    for (size_t id = 0; packed->weights && id < packed->shard.weight_count; id++)
        free(packed->weights[id].matrix.order);
    free(packed->weights);
    dn_arena_free(&packed->memory);
    dn_shard_free(&packed->shard);
    *packed = (dn_packed_model){0};
}
