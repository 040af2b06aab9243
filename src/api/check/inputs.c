#include "api/check/inputs.h"

#include "api/check/miniature.h"

#include <math.h>

enum { COORDINATES = 40, MOST_RANK = 24, ODD_RANK = 5 };

/* Evenly spread, with a root mean square of `spread`. */
static float random_float(uint64_t seed, float spread)
{
    return ((float)(dn_mix(seed) >> 40) / (1 << 23) - 1) * spread * sqrtf(3);
}

static float *take_floats(dn_arena *arena, size_t count, float spread)
{
    uint64_t seed = dn_mix(arena->used);
    float *values = dn_arena_take(arena, count, sizeof *values);
    for (size_t i = 0; values && i < count; i++)
        values[i] = random_float(seed + i, spread);
    return values;
}

static void make_rows(dn_spec_inputs *inputs, const dn_model *model, size_t rows, dn_arena *arena)
{
    size_t lookups = rows * model->encoding.lookup_count;
    inputs->embedded_SD = take_floats(arena, rows * dn_embedding_width(model), 0.5F);
    uint32_t *coordinates_S3 = dn_arena_take(arena, rows * DN_ROPE_AXES, sizeof(uint32_t));
    for (size_t i = 0; coordinates_S3 && i < rows * DN_ROPE_AXES; i++)
        coordinates_S3[i] = (uint32_t)(dn_mix(i) % COORDINATES);
    dn_lookup *lookups_SL = dn_arena_take(arena, lookups, sizeof(dn_lookup));
    for (size_t i = 0; lookups_SL && i < lookups; i++)
        lookups_SL[i] =
            (dn_lookup){(uint32_t)(dn_mix(~i) % DN_MINIATURE_LOOKUP_ROWS), random_float(i, 1)};
    inputs->coordinates_S3 = coordinates_S3;
    inputs->lookups_SL = lookups_SL;
}

/* A change is about half as large as the product that it changes. */
static dn_adapter make_adapter(const dn_model *model, size_t rank, bool is_sparse, dn_arena *arena)
{
    dn_low_rank *changes = dn_arena_take(arena, model->weight_count, sizeof *changes);
    for (dn_weight_id id = 1; id < model->weight_count; id++) {
        if (!dn_is_adaptable(model, id) || (is_sparse && dn_mix(id) % 3 == 0))
            continue;
        size_t outputs = model->weights[id].rows.count, columns = model->weights[id].columns.count;
        dn_low_rank change = {rank};
        change.down_RI = take_floats(arena, rank * columns, 1 / sqrtf((float)columns));
        change.up_OR = take_floats(arena, outputs * rank, 0.5F / sqrtf((float)rank));
        if (changes)
            changes[id] = change;
    }
    return (dn_adapter){changes};
}

static void lay_out(dn_trial_inputs *inputs, const dn_model *model, size_t rows)
{
    size_t rank = inputs->adapter_limits.rank;
    make_rows(&inputs->rows, model, rows, &inputs->arena);
    for (size_t i = 0; i < inputs->adapter_limits.slots; i++)
        inputs->adapters[i] =
            make_adapter(model, i ? dn_min(rank, ODD_RANK) : rank, i > 0, &inputs->arena);
}

dunlin_status dn_trial_inputs_make(dn_trial_inputs *inputs, const dn_model *model, size_t rows,
                                   size_t adapter_rank, dunlin_error *error)
{
    *inputs = (dn_trial_inputs){
        .adapter_limits = {adapter_rank ? DN_TRIAL_ADAPTERS : 0, dn_min(adapter_rank, MOST_RANK)}};
    lay_out(inputs, model, rows);
    DN_TRY(dn_arena_commit(&inputs->arena, "a check", error));
    lay_out(inputs, model, rows);
    return DUNLIN_OK;
}

dn_spec_inputs dn_inputs_from(const dn_trial_inputs *inputs, const dn_model *model, size_t row)
{
    dn_spec_inputs later = inputs->rows;
    later.embedded_SD += row * dn_embedding_width(model);
    later.coordinates_S3 += row * DN_ROPE_AXES;
    later.lookups_SL += row * model->encoding.lookup_count;
    return later;
}
