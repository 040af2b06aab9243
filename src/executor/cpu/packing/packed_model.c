#include "executor/cpu/packing/packed_model.h"

#include "base/words.h"
#include "executor/common/census.h"
#include "executor/common/sharding.h"
#include "executor/cpu/products/float_slabs.h"

#include <stdlib.h>

/* Of the weights that are quantised at load, bytes are rotated and nibbles lose far more
 * themselves. To a checkpoint's, one byte in every role would add over 0.002 of KL divergence. */
static dn_input_precision precision_for(const dn_model_setup *setup, dn_weight_role role)
{
    if (setup->conversion.quantize != DN_AS_STORED)
        return DN_INPUT_BYTES;
    bool tolerant = role == DN_WEIGHT_OUTPUT || role == DN_WEIGHT_GATE_UP || role == DN_WEIGHT_JOIN;
    return tolerant ? DN_INPUT_BYTES_BY_BLOCK : DN_INPUT_TWO_BYTES;
}

/* Most encoders are published in F32, and BF16 instructions are twice as fast. */
static dn_matrix shape_floats(const dn_packed_model *packed, dn_weight_role role,
                              const dn_weight_form *form)
{
    const dn_kernels *kernels = &packed->compute.kernels;
    if (dn_is_only_looked_up(packed, role))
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

dunlin_status dn_open_packed_weight(const dn_packed_model *packed, const dn_weight *weight,
                                    dn_weight_part *part, dunlin_error *error)
{
    return dn_weight_open(weight->source, weight->rows, weight->columns, &packed->setup.conversion,
                          part, error);
}

typedef struct {
    dn_arena measure;
    size_t part_bytes[DN_PARTS], most_columns;
    dn_format_tally formats;
    uint64_t layout;
    /* These leave out routers, which are always fed floats. */
    bool all_take_bf16, uses_integers;
} survey;

static void add_to_survey(survey *found, const dn_packed_model *packed, const dn_weight *weight,
                          const dn_weight_form *form)
{
    dn_matrix matrix = dn_is_vector(weight) ? (dn_matrix){0} : choose_matrix(packed, weight, form);
    size_t bytes = dn_is_vector(weight) ? form->rows * sizeof(float) : dn_matrix_bytes(&matrix);
    dn_arena_take(&found->measure, bytes, 1);
    const size_t facts[] = {weight->rows.first,    weight->rows.count, weight->columns.first,
                            weight->columns.count, weight->role,       bytes};
    for (size_t i = 0; i < DN_COUNT(facts); i++)
        found->layout = dn_mix(found->layout + facts[i] + 1);
    found->part_bytes[weight->part] = dn_size_sum(found->part_bytes[weight->part], bytes);
    found->most_columns = dn_max(found->most_columns, matrix.columns);
    dn_tally_format(&found->formats, weight, form);
    if (dn_is_vector(weight) || weight->role == DN_WEIGHT_ROUTER ||
        dn_is_only_looked_up(packed, weight->role))
        return;
    found->all_take_bf16 &= matrix.takes_bf16 && !dn_input_is_derived(&matrix, DN_FEED_BF16);
    found->uses_integers |= matrix.integer_chunk != 0;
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
        dunlin_status status = dn_open_packed_weight(packed, weight, &part, error);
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
    packed->format = dn_commonest_format(&whole->formats);
    packed->all_take_bf16 =
        whole->all_take_bf16 && (!setup->model->borrows_head || packed->target->all_take_bf16);
    /* Otherwise matrices that take BF16 derive it, and the others would gain nothing from it. */
    compute->feed = setup->dtype == DN_DTYPE_FLOAT32    ? DN_FEED_F32
                    : packed->all_take_bf16             ? DN_FEED_BF16
                    : setup->dtype == DN_DTYPE_BFLOAT16 ? DN_FEED_ROUNDED
                                                        : DN_FEED_F32;
    compute->rounds = setup->dtype != DN_DTYPE_FLOAT32;
    compute->mostly_integers = whole->uses_integers;
    compute->codes = dn_is_listed("int4, fp4", packed->format) ? DN_CODES_NIBBLE : DN_CODES_BYTE;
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
        .experts_on_disk = setup->experts_on_disk && !target,
        .target = target,
    };
    packed->setup.conversion.may_rotate = true;
    packed->setup.conversion.takes_planes = true;
    DN_TRY(
        dn_kernels_for(machine->features, getenv("DUNLIN_ISA"), &packed->compute.kernels, error));
    const dn_model *draft = target ? NULL : setup->models[DN_DRAFT].model;
    dn_sharding sharding = dn_sharding_at(&packed->mesh, draft);
    packed->lends_ends = sharding.whole_ends && packed->mesh.slices > 1;
    DN_TRY(dn_model_shard(own->model, sharding, &packed->shard, error));

    survey whole;
    DN_TRY(take_survey(packed, own->model, &whole, error));
    survey shard = whole;
    if (dn_mesh_size(&packed->mesh) > 1)
        DN_TRY(take_survey(packed, &packed->shard, &shard, error));
    packed->bytes = shard.measure.used;
    packed->expert_bytes = shard.part_bytes[DN_PART_EXPERTS];
    packed->layout = shard.layout;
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

dunlin_status dn_packed_model_describe(dn_packed_model *packed, dunlin_error *error)
{
    packed->weights = calloc(packed->shard.weight_count, sizeof *packed->weights);
    if (!packed->weights)
        return dn_fail_memory(error);
    for (size_t id = 0; id < packed->shard.weight_count; id++) {
        const dn_weight *weight = &packed->shard.weights[id];
        if (!weight->rows.count || dn_is_vector(weight))
            continue;
        dn_weight_part part;
        dunlin_status status = dn_open_packed_weight(packed, weight, &part, error);
        if (status == DUNLIN_OK) {
            packed->weights[id].matrix = choose_matrix(packed, weight, &part.form);
            status = keep_order(&packed->weights[id].matrix, &part.form, error);
        }
        dn_weight_close(&part);
        DN_TRY(status);
    }
    return DUNLIN_OK;
}

size_t dn_described_bytes(const dn_packed_model *packed, size_t id)
{
    const dn_matrix *matrix = &packed->weights[id].matrix;
    return matrix->rows ? dn_matrix_bytes(matrix)
                        : packed->shard.weights[id].rows.count * sizeof(float);
}

void dn_place_weight(dn_packed_model *packed, size_t id, void *start)
{
    dn_packed_weight *weight = &packed->weights[id];
    if (weight->matrix.rows)
        weight->matrix.panels = start;
    else if (packed->shard.weights[id].rows.count)
        weight->vector = start;
}

void dn_packed_model_free(dn_packed_model *packed)
{
    for (size_t id = 0; packed->weights && id < packed->shard.weight_count; id++)
        free(packed->weights[id].matrix.order);
    free(packed->weights);
    dn_arena_free(&packed->memory);
    dn_weight_file_close(&packed->file);
    dn_shard_free(&packed->shard);
    *packed = (dn_packed_model){0};
}
