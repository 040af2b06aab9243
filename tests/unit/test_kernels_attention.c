/* The cache and attention over it, on every tier, against sums in doubles. */
#include "executor/cpu/attention/attention.h"
#include "random.h"
#include "tiers.h"

enum { LENGTH = 300, PAGES = 10, MOST_DIM = 136, MOST_HEADS = 70, THREADS = 3 };

static const dn_float_type TYPES[] = {DN_F32, DN_BF16, DN_FP8, DN_I8};
static const float FP8_SCALES[] = {0.03F, 0.011F};

typedef struct {
    size_t kv_heads, heads_per_kv, key_dim, value_dim;
    size_t tokens; /* the last of the sequence, whose outputs are compared */
    size_t window, first_key;
    bool latent, chunked, sinks, sparse;
} shape;

static const shape SHAPES[] = {
    {2, 1, 64, 64, 50},
    {1, 7, 40, 40, 6, .window = 45, .sinks = true},
    {2, 1, 24, 136, 49, .window = 90, .chunked = true},
    {1, 2, 32, 32, 9, .first_key = 1, .sparse = true},
    {1, 70, 48, 40, 1, .latent = true},
    {1, 5, 40, 32, 4, .first_key = 1, .latent = true, .sparse = true},
};

static struct {
    shape form;
    dn_compute compute;
    dn_attender attender;
    dn_arena arena;
    dn_kv kv;
    uint32_t pages[PAGES], chosen[LENGTH][PAGES];
    float keys[LENGTH][2][MOST_DIM], values[LENGTH][2][MOST_DIM], sinks_N[MOST_HEADS];
    float *queries, *outputs; /* of the compared tokens */
    char *operand;
} world;

static size_t heads(void)
{
    return world.form.kv_heads * world.form.heads_per_kv;
}

static size_t output_floats(void)
{
    return heads() * world.form.value_dim;
}

static void lay_out(void)
{
    const shape *form = &world.form;
    dn_attender_lay_out(&world.attender, &world.compute, form->key_dim, form->value_dim, 1,
                        &world.arena);
    world.kv.base = dn_arena_take(&world.arena, PAGES, world.kv.page_bytes);
    world.queries =
        dn_arena_take(&world.arena, form->tokens * heads() * form->key_dim, sizeof(float));
    world.outputs = dn_arena_take(&world.arena, form->tokens * output_floats(), sizeof(float));
    world.operand =
        dn_arena_take(&world.arena, form->tokens, dn_operand_row_bytes(output_floats()));
}

static void store(size_t position)
{
    for (size_t head = 0; head < world.form.kv_heads; head++)
        dn_kv_store(&world.compute.kernels, &world.kv, world.pages[position / DN_PAGE_TOKENS], head,
                    position % DN_PAGE_TOKENS, world.keys[position][head],
                    world.values[position][head]);
}

static void open_world(const dn_kernels *kernels, shape form, dn_float_type type, bool rounds)
{
    world.form = form;
    world.compute = (dn_compute){*kernels, .threads = THREADS, .rounds = rounds};
    /* One thread runs all that three would share. */
    assert_int_equal(dn_pool_create(1, &world.compute.pool, NULL), DUNLIN_OK);
    world.kv = dn_kv_layout(&world.compute, type, form.key_dim, form.value_dim, form.latent);
    world.kv.page_bytes = form.kv_heads * world.kv.head_bytes;
    world.kv.key_scale_K = world.kv.value_scale_K = FP8_SCALES;
    lay_out();
    assert_int_equal(dn_arena_commit(&world.arena, "the test", NULL), DUNLIN_OK);
    lay_out();
    memset(world.kv.base, 0xff, PAGES * world.kv.page_bytes);

    uint64_t random = form.key_dim;
    random_floats(&random, world.queries, form.tokens * heads() * form.key_dim, 2);
    random_floats(&random, world.sinks_N, MOST_HEADS, 4);
    for (size_t page = 0; page < PAGES; page++)
        world.pages[page] = (uint32_t)(page * 3 % PAGES);
    for (size_t position = 0; position < LENGTH; position++) {
        for (size_t head = 0; head < 2; head++) {
            random_floats(&random, world.keys[position][head], MOST_DIM, 2);
            random_floats(&random, world.values[position][head], MOST_DIM, 2);
        }
        /* Some tokens choose few keys, and some more than a segment. */
        for (size_t page = 0; page < PAGES; page++)
            world.chosen[position][page] =
                position % 2 ? ~(1U << page) : (uint32_t)random_bits(&random);
        store(position);
    }
}

static void close_world(void)
{
    dn_pool_free(world.compute.pool);
    dn_arena_free(&world.arena);
}

static size_t first_compared(void)
{
    return LENGTH - world.form.tokens;
}

/* In steps of `chunk` tokens. */
static void attend(size_t chunk)
{
    const shape *form = &world.form;
    for (size_t done = 0; done < form->tokens; done += chunk) {
        dn_span span = {.tokens = (uint32_t)dn_min(chunk, form->tokens - done),
                        .first_position = (uint32_t)(first_compared() + done),
                        .first_key = (uint32_t)form->first_key};
        dn_operand out =
            dn_operand_tiled(world.operand, span.tokens, output_floats(), DN_FEED_F32, 1);
        dn_attend(
            &world.attender,
            &(dn_attention){
                .step = &(dn_step){.span_count = 1, .spans = &span, .pages = world.pages},
                .kv = world.kv,
                .kv_heads = form->kv_heads,
                .heads_per_kv = form->heads_per_kv,
                .query = world.queries + done * heads() * form->key_dim,
                .query_stride = heads() * form->key_dim,
                .scale = 1 / sqrtf((float)form->key_dim),
                .block = &(dn_attention_block){.window = form->window, .chunked = form->chunked},
                .chosen = form->sparse ? world.chosen[span.first_position] : NULL,
                .chosen_stride = PAGES,
                .sinks_N = form->sinks ? world.sinks_N : NULL,
                .outputs = &out,
            });
        for (size_t t = 0, stride; t < span.tokens; t++)
            memcpy(world.outputs + (done + t) * output_floats(), dn_operand_row(&out, t, &stride),
                   output_floats() * sizeof(float));
    }
}

static void round_as_cached(float *x, size_t count, size_t kv_head)
{
    float peak = 0, scale = FP8_SCALES[kv_head];
    for (size_t i = 0; i < count; i++)
        peak = fmaxf(peak, fabsf(x[i]));
    for (size_t i = 0; i < count; i++)
        x[i] = world.kv.type == DN_BF16  ? dn_from_bf16(dn_to_bf16(x[i]))
               : world.kv.type == DN_FP8 ? dn_from_fp8(dn_to_fp8(x[i] / scale)) * scale
               : world.kv.type == DN_I8  ? rintf(x[i] / (peak / 127)) * (peak / 127)
                                         : x[i];
}

static bool sees(size_t position, size_t key)
{
    const shape *form = &world.form;
    bool near = !form->window || (form->chunked ? key / form->window == position / form->window
                                                : position - key < form->window);
    return key <= position && key >= form->first_key && near &&
           (!form->sparse || world.chosen[position][key / 32] >> key % 32 & 1);
}

static double error_of_head(size_t token, size_t head)
{
    const shape *form = &world.form;
    const float *q_H = world.queries + (token * heads() + head) * form->key_dim;
    double total = form->sinks ? exp((double)world.sinks_N[head]) : 0, sums[MOST_DIM] = {0};
    for (size_t key = 0; key < LENGTH; key++) {
        const float *k_H = world.keys[key][head / form->heads_per_kv];
        const float *v_H = form->latent ? k_H : world.values[key][head / form->heads_per_kv];
        if (!sees(first_compared() + token, key))
            continue;
        double score = 0;
        for (size_t dim = 0; dim < form->key_dim; dim++)
            score += (double)q_H[dim] * k_H[dim];
        double weight = exp(score / sqrt((double)form->key_dim));
        total += weight;
        for (size_t dim = 0; dim < form->value_dim; dim++)
            sums[dim] += weight * v_H[dim];
    }
    const float *out_H = world.outputs + token * output_floats() + head * form->value_dim;
    double error = 0, size = 0;
    for (size_t dim = 0; dim < form->value_dim; dim++) {
        error += pow(out_H[dim] - sums[dim] / total, 2);
        size += pow(sums[dim] / total, 2);
    }
    return sqrt(error / size);
}

static void check_outputs(void)
{
    for (size_t key = 0; key < LENGTH; key++)
        for (size_t head = 0; head < 2; head++) {
            round_as_cached(world.keys[key][head], world.form.key_dim, head);
            round_as_cached(world.values[key][head], world.form.value_dim, head);
        }
    dn_float_type operand = world.kv.keys.operand;
    double tolerance = operand == DN_F32 ? 3e-6 : operand == DN_BF16 ? 0.01 : 0.02;
    for (size_t token = 0; token < world.form.tokens; token++)
        for (size_t head = 0; head < heads(); head++) {
            double error = error_of_head(token, head);
            if (!(error < tolerance))
                fail_msg("token %zu, head %zu of width %zu in %s is off by %g", token, head,
                         world.form.key_dim, dn_float_name(world.kv.type), error);
        }
}

static float *copy_of_outputs(void)
{
    return exact_copy(world.outputs, world.form.tokens * output_floats() * sizeof(float));
}

/* Runs `test` with each cache, in each form that the tier has for it. */
static void with_each_cache(const dn_kernels *kernels, shape form, void (*test)(void))
{
    for (size_t i = 0; i < 2 * DN_COUNT(TYPES); i++) {
        bool rounds = i % 2;
        open_world(kernels, form, TYPES[i / 2], rounds);
        if (!rounds || world.kv.keys.operand != DN_F32)
            test();
        close_world();
    }
}

static void check_all_chunks(void)
{
    attend(world.form.tokens);
    check_outputs();
    float *whole = copy_of_outputs();
    /* Every height of tile comes up, with and without segments and rows that threads share. */
    size_t chunks[] = {1, 2 + world.kv.type, 7 + world.kv.type};
    for (size_t i = 0; i < DN_COUNT(chunks); i++) {
        world.compute.threads = i ? THREADS : 1;
        attend(chunks[i]);
        assert_memory_equal(whole, world.outputs,
                            world.form.tokens * output_floats() * sizeof(float));
    }
    free(whole);
}

static void test_outputs_are_right_and_the_same_in_any_chunks(void **state)
{
    for (size_t i = 0; i < DN_COUNT(SHAPES); i++)
        with_each_cache(*state, SHAPES[i], check_all_chunks);
}

static void check_isolation(void)
{
    const size_t culprit = LENGTH - 3;
    attend(world.form.tokens);
    float *sound = copy_of_outputs();
    for (size_t fault = 0; fault < 3; fault++) {
        float *x = fault && !world.form.latent ? world.values[culprit][0] : world.keys[culprit][0];
        float kept = x[5];
        x[5] = fault == 2 ? -INFINITY : NAN;
        store(culprit);
        x[5] = kept;
        attend(world.form.tokens);
        for (size_t i = 0; i < world.form.tokens * output_floats(); i++)
            assert_true(sees(first_compared() + i / output_floats(), culprit)
                            ? isnan(world.outputs[i])
                            : same_bits(world.outputs[i], sound[i]));
        store(culprit);
    }
    attend(world.form.tokens);
    assert_memory_equal(sound, world.outputs, world.form.tokens * output_floats() * sizeof(float));
    free(sound);
}

static void test_a_fault_reaches_only_the_tokens_that_see_it(void **state)
{
    with_each_cache(*state, (shape){1, 1, 40, 40, 5}, check_isolation);
    with_each_cache(*state, (shape){1, 3, 24, 16, 5, .latent = true, .sparse = true},
                    check_isolation);
}

static void check_choosing_all(void)
{
    attend(world.form.tokens);
    float *dense = copy_of_outputs();
    memset(world.chosen, 0xff, sizeof world.chosen);
    world.form.sparse = true;
    attend(world.form.tokens);
    assert_memory_equal(dense, world.outputs, world.form.tokens * output_floats() * sizeof(float));
    free(dense);
}

static void test_choosing_all_keys_changes_no_bit(void **state)
{
    with_each_cache(*state, (shape){1, 3, 24, 16, 2, .first_key = 1, .latent = true},
                    check_choosing_all);
}

/* Every FP8 code, the ties between them and their neighbours. */
static void test_fp8_is_rounded_to_nearest_even(void **state)
{
    const dn_kernels *kernels = *state;
    const dn_page_form *form = &kernels->attention.exact[DN_FP8];
    for (size_t code = 0; code < 127; code++) {
        float own = dn_from_fp8((uint8_t)code),
              next = code < 126 ? dn_from_fp8((uint8_t)code + 1) : 480;
        float tie = (own + next) / 2;
        const float x[] = {own,  tie,  nextafterf(tie, 0), nextafterf(tie, 1e9F),
                           -own, -tie, own * 1e30F};
        char panel[DN_PAGE_BLOCK];
        kernels->attention.put_key(form, panel, 3, x, DN_COUNT(x), 1);
        for (size_t i = 0; i < DN_COUNT(x); i++)
            assert_int_equal((uint8_t)panel[dn_page_index(DN_FP8, DN_F32, 3, i)], dn_to_fp8(x[i]));
    }
}

static void test_rope_agrees_with_portable(void **state)
{
    enum { STRIDE = 70, COUNT = 3 * STRIDE };
    const dn_kernels *kernels = *state;
    uint64_t random = 1;
    for (size_t i = 0; i < STRIDE; i++) {
        float turn[STRIDE], found[COUNT], expected[COUNT];
        size_t dims = i / 2 * 2;
        random_floats(&random, turn, STRIDE, 1);
        random_floats(&random, found, COUNT, 5);
        dn_portable_attention_kernels().rotate(memcpy(expected, found, sizeof found), 3, STRIDE,
                                               turn, dims, i % 2);
        kernels->attention.rotate(found, 3, STRIDE, turn, dims, i % 2);
        assert_memory_equal(found, expected, sizeof found);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_outputs_are_right_and_the_same_in_any_chunks),
        cmocka_unit_test(test_a_fault_reaches_only_the_tokens_that_see_it),
        cmocka_unit_test(test_choosing_all_keys_changes_no_bit),
        cmocka_unit_test(test_fp8_is_rounded_to_nearest_even),
        cmocka_unit_test(test_rope_agrees_with_portable),
    };
    return run_on_tiers(argc > 1 ? argv[1] : NULL, tests, DN_COUNT(tests));
}
