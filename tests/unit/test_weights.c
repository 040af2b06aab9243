/* Any rectangle of a weight, and the shards of a model, against the whole. */
#include "families/dummy_model.h"
#include "model/paging.h"
#include "model/shard.h"
#include "quant/weight.h"
#include "unit.h"

#include <stdlib.h>

#define SIZES                                                                                      \
    "\"vocab_size\": 75, \"hidden_size\": 96, \"intermediate_size\": 160, "                        \
    "\"num_attention_heads\": 6, \"num_hidden_layers\": 3, "
#define PHI3 "{" SIZES "\"model_type\": \"phi3\", \"num_key_value_heads\": 2"
#define GPT_OSS                                                                                    \
    "{" SIZES "\"model_type\": \"gpt_oss\", \"num_key_value_heads\": 2, \"head_dim\": 16, "        \
    "\"num_local_experts\": 5, \"num_experts_per_tok\": 2, \"rope_scaling\": null"
#define DEEPSEEK                                                                                   \
    "{" SIZES "\"model_type\": \"deepseek_v3\", \"kv_lora_rank\": 72, \"q_lora_rank\": 40, "       \
    "\"qk_nope_head_dim\": 40, \"qk_rope_head_dim\": 8, \"v_head_dim\": 16, \"n_group\": 2, "      \
    "\"topk_group\": 1, \"n_routed_experts\": 6, \"num_experts_per_tok\": 2, "                     \
    "\"moe_intermediate_size\": 40, \"first_k_dense_replace\": 1"
#define QUANTISED(settings) ", \"quantization_config\": {\"quant_method\": " settings "}}"

/* Between them, weights that are fused, stacked, interleaved, input-major and transposed. */
static const char *const CONFIGS[] = {
    PHI3 ", \"dtype\": \"float16\"}",
    PHI3 QUANTISED("\"awq\", \"bits\": 4, \"group_size\": 32, \"zero_point\": true"),
    PHI3 QUANTISED("\"gptq\", \"bits\": 4, \"group_size\": 32"),
    GPT_OSS "}",
    GPT_OSS ", \"dtype\": \"float32\"}",
    GPT_OSS QUANTISED("\"mxfp4\""),
    DEEPSEEK "}",
    DEEPSEEK QUANTISED("\"fp8\", \"weight_block_size\": [16, 32]"),
};

static void draw(dn_dummy_model *dummy, const char *config)
{
    dunlin_error error;
    if (dn_dummy_model_draw(dummy, config, false, 1, &error) != DUNLIN_OK)
        fail_msg("%s", error.message);
}

typedef struct {
    const dn_weight_form *form;
    float *values_RC;
} expansion;

static void expand_rows(void *context, size_t thread, size_t part, const dn_weight_rows *rows)
{
    (void)thread, (void)part;
    const expansion *into = context;
    dn_weight_rows_expand(into->form, rows,
                          into->values_RC + rows->first_row * into->form->columns);
}

/* In the weight's own order of columns. What was never given is NaN. */
static float *read_rectangle(const dn_weight *weight, dn_range rows, dn_range columns,
                             const dn_conversion *conversion, dn_pool *pool)
{
    dn_weight_part part;
    assert_int_equal(dn_weight_open(weight->source, rows, columns, conversion, &part, NULL),
                     DUNLIN_OK);
    size_t C = part.form.columns;
    expansion into = {&part.form, malloc(rows.count * C * sizeof(float))};
    float *values_RC = calloc(rows.count * columns.count, sizeof(float));
    memset(into.values_RC, 0xff, rows.count * C * sizeof(float));
    assert_int_equal(dn_weights_read(&part, 1, pool, expand_rows, &into, NULL), DUNLIN_OK);
    for (size_t i = 0; i < rows.count * C; i++) {
        size_t column = part.form.order ? part.form.order[i % C] : i % C;
        if (column < columns.count)
            values_RC[i / C * columns.count + column] = into.values_RC[i];
    }
    free(into.values_RC);
    dn_weight_close(&part);
    return values_RC;
}

static dn_range some_of(dn_range all, uint64_t seed)
{
    size_t first = dn_mix(seed) % all.count;
    return (dn_range){first, 1 + dn_mix(~seed) % (all.count - first)};
}

static void check_rectangles(const dn_weight *weight, uint64_t seed, dn_pool *pool)
{
    dn_conversion as_stored = {0}, as_floats = {.dequantize = true, .expanded_type = DN_F32};
    float *whole_RC = read_rectangle(weight, weight->rows, weight->columns, &as_floats, pool);
    for (uint64_t i = 4 * seed; i < 4 * seed + 4; i++) {
        dn_range rows = some_of(weight->rows, 2 * i), columns = some_of(weight->columns, 2 * i + 1);
        float *part_RC =
            read_rectangle(weight, rows, columns, i % 2 ? &as_floats : &as_stored, pool);
        for (size_t r = 0; r < rows.count; r++)
            for (size_t c = 0; c < columns.count; c++)
                if (part_RC[r * columns.count + c] !=
                    whole_RC[(rows.first + r) * weight->columns.count + columns.first + c])
                    fail_msg("%s differs at row %zu, column %zu", weight->name, r, c);
        free(part_RC);
    }
    free(whole_RC);
}

static void a_rectangle_has_the_values_of_the_whole(void **state)
{
    (void)state;
    dn_pool *pool;
    assert_int_equal(dn_pool_create(1, &pool, NULL), DUNLIN_OK);
    for (size_t i = 0; i < DN_COUNT(CONFIGS); i++) {
        dn_dummy_model dummy;
        draw(&dummy, CONFIGS[i]);
        for (size_t id = 1; id < dummy.blueprint.model.weight_count; id++)
            check_rectangles(&dummy.blueprint.model.weights[id], id, pool);
        dn_dummy_model_free(&dummy);
    }
    dn_pool_free(pool);
}

static size_t checksum_of_range(dn_range range)
{
    size_t sum = 0;
    for (size_t i = range.first; i < range.first + range.count; i++)
        sum += dn_mix(i + 1);
    return sum;
}

/* Those of a weight's parts add up to its own only if they cover each place once. */
static size_t checksum_of_places(const dn_weight *weight)
{
    return checksum_of_range(weight->rows) * checksum_of_range(weight->columns);
}

/* Two stages of `slices`, which all hold an uncut weight, and some of which share a KV head. */
static void check_shards(const dn_model *whole, size_t slices, bool whole_experts)
{
    size_t *held = calloc(whole->weight_count, sizeof *held);
    for (size_t rank = 0; rank < 2 * slices; rank++) {
        dn_portion slice = {rank % slices, slices};
        dn_model shard;
        assert_int_equal(
            dn_model_shard(whole, (dn_sharding){{rank / slices, 2}, slice, slice, whole_experts},
                           &shard, NULL),
            DUNLIN_OK);
        for (size_t id = 0; id < whole->weight_count; id++)
            held[id] += checksum_of_places(&shard.weights[id]);
        dn_shard_free(&shard);
    }
    for (size_t id = 1; id < whole->weight_count; id++) {
        const dn_weight *weight = &whole->weights[id];
        size_t copies = 1;
        if (weight->axis == DN_SHARD_NOTHING && weight->role != DN_WEIGHT_LATENT_UP)
            copies = slices;
        else if (weight->part == DN_PART_ATTENTION && weight->rows.count == 2 * (size_t)16 &&
                 weight->axis == DN_SHARD_ROWS)
            copies = slices / 2;
        if (held[id] != copies * checksum_of_places(weight))
            fail_msg("the shards do not hold each value of %s %zu times", weight->name, copies);
    }
    free(held);
}

static void shards_hold_each_value_once(void **state)
{
    (void)state;
    for (size_t i = 0; i < DN_COUNT(CONFIGS); i++) {
        dn_dummy_model dummy;
        draw(&dummy, CONFIGS[i]);
        for (size_t slices = 2; slices <= 4; slices += 2) {
            check_shards(&dummy.blueprint.model, slices, false);
            if (dummy.blueprint.sizes.routing.experts)
                check_shards(&dummy.blueprint.model, slices, true);
        }
        dn_dummy_model_free(&dummy);
    }
}

static void layers_are_dealt_into_equal_tables(void **state)
{
    (void)state;
    dn_dummy_model dummy;
    draw(&dummy, GPT_OSS "}");
    const dn_model *model = &dummy.blueprint.model; /* windowed, full, windowed */
    dn_page_place places[3];
    dn_page_tables tables = dn_page_tables_for(model, false);
    assert_memory_equal(&tables, (&(dn_page_tables){3, 1, 128}), sizeof tables);
    assert_int_equal(dn_place_layers(model, tables, places), 1);
    assert_memory_equal(places, ((dn_page_place[]){{1, 0, 1}, {0, 0, 1}, {2, 0, 1}}),
                        sizeof places);

    tables = dn_page_tables_for(model, true);
    assert_memory_equal(&tables, (&(dn_page_tables){1, 1, 0}), sizeof tables);
    assert_int_equal(dn_place_layers(model, tables, places), 3);
    assert_memory_equal(places, ((dn_page_place[]){{0, 0, 1}, {0, 1, 1}, {0, 2, 1}}),
                        sizeof places);
    dn_dummy_model_free(&dummy);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_rectangle_has_the_values_of_the_whole),
        cmocka_unit_test(shards_hold_each_value_once),
        cmocka_unit_test(layers_are_dealt_into_equal_tables),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
