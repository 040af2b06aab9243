/* The CPU's products and attention against the specification, on each tier that this CPU has. */
#include "api/check/patterns.h"
#include "api/check/rig.h"
#include "api/device.h"
#include "unit.h"

#include <stdlib.h>

/* No tile or usual group divides the width. */
enum { WIDTH = 88, STEP_TOKENS = 128, SEGMENT = 256 };

static const char *const TIERS[] = {
#if defined(__SANITIZE_ADDRESS__)
    "",
#elif defined(__x86_64__)
    "portable", "avx2", "avxvnni", "avx512", "avx512vnni", "avx512bf16", "amx",
#else
    "portable", "neon", "neondot", "neoni8mm", "neonbf16",
#endif
};

static const dn_weight_form BF16 = {.type = DN_BF16, .format = "bf16"};

static void succeed(dunlin_status status, const dunlin_error *error)
{
    if (status != DUNLIN_OK)
        fail_msg("%s", error->message);
}

/* In long steps, and in steps of `chunk`, which must give the same bits. */
static double difference_on(const char *tier, const dn_trial *trial, size_t chunk)
{
    dunlin_error error;
    dn_device *cpu;
    dn_rig rig;
    dn_answer *whole = dn_answers_create(trial), *chunked = dn_answers_create(trial);
    setenv("DUNLIN_ISA", tier, true);
    succeed(dn_device_attach_cpu(&cpu, &error), &error);
    succeed(dn_rig_open(&rig, trial, cpu, false, &error), &error);
    succeed(dn_rig_answer(&rig, (dn_batching){true, STEP_TOKENS}, whole, &error), &error);
    succeed(dn_rig_answer(&rig, (dn_batching){false, chunk}, chunked, &error), &error);
    assert_null(rig.wrong_draw);
    assert_true(dn_answers_have_same_bits(trial, whole, chunked));
    double difference = dn_answers_differ(trial, trial->specified, whole).largest;
    dn_rig_close(&rig);
    dn_device_detach(cpu);
    free(whole);
    free(chunked);
    return difference;
}

/* A `tolerance` of 0 is that of the checks. */
static void assert_specified(dn_model_pattern pattern, size_t chunk, double tolerance)
{
    dunlin_error error;
    dn_trial trial;
    pattern.width = WIDTH;
    succeed(dn_pattern_prepare(&pattern, &trial, &error), &error);
    trial.step_tokens = dn_max(trial.step_tokens, STEP_TOKENS);
    trial.tolerance = tolerance > 0 ? tolerance : trial.tolerance;
    const dn_coding *coding = &pattern.form->coding;
    for (size_t i = 0; i < DN_COUNT(TIERS); i++) {
        double difference = difference_on(TIERS[i], &trial, chunk);
        if (!(difference > 0 && difference < trial.tolerance))
            fail_msg("off by %g on %s: family %d, codes %d, scales %d, group %zu, cache %s",
                     difference, TIERS[i], pattern.family, coding->codes, coding->scales,
                     coding->group, dn_float_name(pattern.kv_type));
    }
    dn_trial_free(&trial);
}

static void test_products_of_floats(void **state)
{
    (void)state;
    for (dn_float_type type = 0; type < DN_FLOAT_TYPES; type++) {
        dn_weight_form form = {.type = type, .format = dn_float_name(type)};
        assert_specified((dn_model_pattern){DN_LIKE_QWEN, &form, DN_DTYPE_FLOAT32, DN_F32, 100}, 3,
                         1e-4);
        assert_specified((dn_model_pattern){DN_LIKE_QWEN, &form, DN_DTYPE_BFLOAT16, DN_BF16, 100},
                         7, 0);
    }
}

/* Each kind of code with each kind of scale. The other traits go round at other paces. */
static dn_weight_form coded_form(size_t index)
{
    static const size_t groups[] = {8, 16, 32, 40, 64};
    static const uint8_t levels[] = {0, 6, 11, 16, 20, 23, 26, 29, 32, 35, 38, 42, 46, 50, 55, 61};
    static const uint32_t some_order[1];
    dn_weight_form form = {.is_coded = true, .format = "codes"};
    dn_coding *coding = &form.coding;
    coding->codes = index % DN_CODE_KINDS;
    coding->scales = index / DN_CODE_KINDS;
    coding->group = coding->scales ? groups[index % DN_COUNT(groups)] : 0;
    if (coding->codes == DN_CODES_FP8)
        return form;
    coding->has_zeros = index % 2;
    coding->centre = coding->codes == DN_CODES_BYTE ? 128 : coding->has_zeros ? 8 : 32;
    for (size_t code = 0; coding->codes == DN_CODES_NIBBLE && code < DN_COUNT(levels); code++)
        coding->table[code] = coding->has_zeros ? (uint8_t)code : levels[code];
    form.order = index % 4 == 1 ? some_order : NULL;
    form.rotated = index % 4 == 2;
    return form;
}

static void test_products_of_codes(void **state)
{
    (void)state;
    for (size_t index = 0; index < (size_t)DN_CODE_KINDS * (DN_SCALES_E8M0 + 1); index++) {
        dn_weight_form form = coded_form(index);
        size_t chunk = 1 + index % 11, length = index % 4 ? 20 : 97;
        assert_specified((dn_model_pattern){DN_LIKE_QWEN, &form, DN_DTYPE_FLOAT32, DN_F32, length},
                         chunk, 1e-4);
        assert_specified((dn_model_pattern){DN_LIKE_QWEN, &form, DN_DTYPE_AUTO, DN_BF16, 20}, chunk,
                         0);
    }
}

static void test_products_of_int4(void **state)
{
    (void)state;
    dn_weight_form form = {.is_coded = true, .format = "int4", .coding = DN_INT4_AT_LOAD};
    assert_specified((dn_model_pattern){DN_LIKE_QWEN, &form, DN_DTYPE_FLOAT32, DN_F32, 20}, 3,
                     1e-4);
    assert_specified((dn_model_pattern){DN_LIKE_QWEN, &form, DN_DTYPE_BFLOAT16, DN_BF16, 20}, 7, 0);
    assert_specified((dn_model_pattern){DN_LIKE_GPT_OSS, &form, DN_DTYPE_AUTO, DN_BF16, 97}, 50, 0);
}

/* The last token, which is decoded, lies before, at and after the edges of a page and a segment. */
static void test_attention_at_edges(void **state)
{
    (void)state;
    static const size_t lengths[] = {DN_PAGE_TOKENS, DN_PAGE_TOKENS + 1, SEGMENT, SEGMENT + 1};
    for (dn_pattern_family family = 0; family <= DN_LIKE_EXPANDED_DEEPSEEK; family++)
        for (size_t i = 0; i < DN_COUNT(lengths); i++)
            if (lengths[i] != SEGMENT || family == DN_LIKE_GPT_OSS)
                assert_specified(
                    (dn_model_pattern){family, &BF16, DN_DTYPE_FLOAT32, DN_F32, lengths[i]},
                    DN_PAGE_TOKENS - 1 + i, 1e-4);
}

static void test_attention_over_each_cache(void **state)
{
    (void)state;
    static const dn_float_type types[] = {DN_BF16, DN_FP8, DN_I8};
    for (dn_pattern_family family = 0; family <= DN_LIKE_EXPANDED_DEEPSEEK; family++)
        for (size_t i = 0; i < DN_COUNT(types); i++) {
            /* In float32, only a value on the edge between two codes is rounded otherwise. */
            bool exact = types[i] != DN_BF16;
            dn_dtype dtype = exact ? DN_DTYPE_FLOAT32 : DN_DTYPE_AUTO;
            assert_specified((dn_model_pattern){family, &BF16, dtype, types[i], 70}, 9,
                             exact ? 0.02 : 0);
        }
}

static void assert_family_specified(dn_pattern_family family)
{
    assert_specified((dn_model_pattern){family, &BF16, DN_DTYPE_FLOAT32, DN_F32, 70}, 3, 1e-4);
    assert_specified((dn_model_pattern){family, &BF16, DN_DTYPE_AUTO, DN_BF16, 40}, 1, 0);
}

static void test_sparse_attention(void **state)
{
    (void)state;
    assert_family_specified(DN_LIKE_GLM5);
}

static void test_delta_net_and_gates(void **state)
{
    (void)state;
    assert_family_specified(DN_LIKE_QWEN3_5);
}

static void test_branches_and_borrowed_caches(void **state)
{
    (void)state;
    assert_family_specified(DN_LIKE_GEMMA4);
}

static void test_chunks_and_growing_queries(void **state)
{
    (void)state;
    assert_family_specified(DN_LIKE_LLAMA4);
}

static void test_drafts(void **state)
{
    (void)state;
    for (dn_pattern_draft draft = DN_LIKE_EAGLE3; draft <= DN_LIKE_DFLASH; draft++)
        assert_specified(
            (dn_model_pattern){DN_LIKE_QWEN, &BF16, DN_DTYPE_FLOAT32, DN_F32, 40, draft}, 5, 1e-4);
}

static void test_rows_of_images(void **state)
{
    (void)state;
    assert_family_specified(DN_LIKE_QWEN_VL);
    assert_family_specified(DN_LIKE_GEMMA4_VL);
}

static void test_states_of_decoders_and_encoders(void **state)
{
    (void)state;
    for (dn_pattern_family family = DN_LIKE_QWEN_EMBEDDING; family <= DN_LIKE_GEMMA4_TOWER;
         family++)
        assert_family_specified(family);
}

/* Each thread then takes chunks of rows of its own. */
static void test_long_steps_of_encoders(void **state)
{
    (void)state;
    for (dn_pattern_family family = DN_LIKE_QWEN_EMBEDDING + 1; family <= DN_LIKE_GEMMA4_TOWER;
         family++)
        assert_specified((dn_model_pattern){family, &BF16, DN_DTYPE_FLOAT32, DN_F32, 612}, 1, 1e-4);
}

static void test_adapters(void **state)
{
    (void)state;
    static const dn_pattern_family families[] = {DN_LIKE_GPT_OSS, DN_LIKE_GLM5, DN_LIKE_QWEN3_5,
                                                 DN_LIKE_GEMMA4, DN_LIKE_LLAMA4};
    for (size_t i = 0; i < DN_COUNT(families); i++) {
        dn_weight_form codes = coded_form(DN_CODE_KINDS + i);
        dn_model_pattern pattern = {families[i], i % 2 ? &BF16 : &codes,   DN_DTYPE_FLOAT32, DN_F32,
                                    20,          .adapter_rank = 3 + 5 * i};
        assert_specified(pattern, 1 + i, 1e-4);
        pattern.dtype = DN_DTYPE_AUTO;
        assert_specified(pattern, 1 + i, 0);
    }
}

int main(int argc, char **argv)
{
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_products_of_floats),
        cmocka_unit_test(test_products_of_codes),
        cmocka_unit_test(test_products_of_int4),
        cmocka_unit_test(test_attention_at_edges),
        cmocka_unit_test(test_attention_over_each_cache),
        cmocka_unit_test(test_sparse_attention),
        cmocka_unit_test(test_delta_net_and_gates),
        cmocka_unit_test(test_branches_and_borrowed_caches),
        cmocka_unit_test(test_chunks_and_growing_queries),
        cmocka_unit_test(test_drafts),
        cmocka_unit_test(test_rows_of_images),
        cmocka_unit_test(test_states_of_decoders_and_encoders),
        cmocka_unit_test(test_long_steps_of_encoders),
        cmocka_unit_test(test_adapters),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
