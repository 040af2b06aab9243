/* The delta net's recurrence and convolution, and capping logits, on every tier. */
#include "random.h"
#include "tiers.h"

enum { COLUMNS = DN_DELTA_COLUMNS, MOST_KEYS = 38, TOKENS = 9, TAPS = 4, MOST_CHANNELS = 49 };

typedef struct {
    float query[MOST_KEYS], key[MOST_KEYS], value[COLUMNS];
} token;

typedef struct {
    size_t key_dim;
    float state[MOST_KEYS * COLUMNS];
    token tokens[TOKENS];
    dn_delta_factors factors_T[TOKENS];
} sequence;

static float random_unit(uint64_t *random)
{
    return (float)random_size(random, 0, 2000) / 1000 - 1;
}

static void fill(float *x, size_t count, uint64_t *random)
{
    for (size_t i = 0; i < count; i++)
        x[i] = random_unit(random);
}

static sequence random_sequence(size_t key_dim, uint64_t *random)
{
    sequence made = {key_dim};
    fill(made.state, key_dim * COLUMNS, random);
    for (size_t t = 0; t < TOKENS; t++) {
        fill(made.tokens[t].query, key_dim, random);
        fill(made.tokens[t].key, key_dim, random);
        fill(made.tokens[t].value, COLUMNS, random);
        float decay = t % 3 ? 1 : t == 6 ? 0 : 0.75F + random_unit(random) / 4;
        float key_scale = 1 / sqrtf((float)key_dim), strength = 0.5F + random_unit(random) / 2;
        made.factors_T[t] =
            (dn_delta_factors){decay, decay * key_scale, strength * key_scale, 0.3F};
    }
    return made;
}

/* The first run reads the state from elsewhere, and the others work in place. */
static sequence advanced(const dn_kernels *kernels, sequence all, size_t chunk)
{
    size_t bytes = all.key_dim * COLUMNS * sizeof(float);
    float *source = exact_copy(all.state, bytes);
    memset(all.state, 0xff, bytes);
    for (size_t first = 0; first < TOKENS; first += chunk)
        kernels->delta_rule(&(dn_delta_run){.from = first ? all.state : source,
                                            .to = all.state,
                                            .key_dim = all.key_dim,
                                            .tokens = dn_min(chunk, TOKENS - first),
                                            .factors_T = all.factors_T + first,
                                            .query = all.tokens[first].query,
                                            .key = all.tokens[first].key,
                                            .value = all.tokens[first].value,
                                            .stride = sizeof(token) / sizeof(float),
                                            .next_strip = source,
                                            .ahead = {source, source, source, source}});
    free(source);
    return all;
}

static void compare(const sequence *found, const sequence *expected, double tolerance)
{
    for (size_t i = 0; i < found->key_dim * COLUMNS; i++)
        assert_true(is_close(found->state[i], expected->state[i], tolerance));
    for (size_t t = 0; t < TOKENS; t++)
        for (size_t c = 0; c < COLUMNS; c++)
            assert_true(
                is_close(found->tokens[t].value[c], expected->tokens[t].value[c], tolerance));
}

static void test_the_rule_agrees_with_portable_and_ignores_cuts(void **state)
{
    dn_kernels portable = dn_kernels_portable();
    uint64_t random = 1;
    for (size_t key_dim = 2; key_dim <= MOST_KEYS; key_dim += 6) {
        sequence start = random_sequence(key_dim, &random);
        sequence whole = advanced(*state, start, TOKENS);
        sequence expected = advanced(&portable, start, TOKENS);
        compare(&whole, &expected, 1e-5);
        for (size_t chunk = 1; chunk < 5; chunk++) {
            sequence cut = advanced(*state, start, chunk);
            compare(&cut, &whole, 0);
        }
    }
}

static void test_convolving(void **state)
{
    const dn_kernels *kernels = *state;
    uint64_t random = 2;
    for (size_t channels = 1; channels <= MOST_CHANNELS; channels++) {
        size_t taps = 1 + channels % TAPS;
        float x[TAPS][MOST_CHANNELS + 3], weights[TAPS][MOST_CHANNELS], out[MOST_CHANNELS + 1];
        for (size_t tap = 0; tap < TAPS; tap++) {
            fill(x[tap], DN_COUNT(x[tap]), &random);
            fill(weights[tap], DN_COUNT(weights[tap]), &random);
        }
        out[channels] = 7;
        float found =
            kernels->convolve(out, &(dn_convolution){(float *)x, (float *)weights, DN_COUNT(x[0]),
                                                     MOST_CHANNELS, taps, channels});
        double squares = 0;
        for (size_t c = 0; c < channels; c++) {
            double sum = 0;
            for (size_t tap = 0; tap < taps; tap++)
                sum += (double)x[tap][c] * weights[tap][c];
            double y = sum / (1 + exp(-sum));
            assert_true(is_close(out[c], y, 1e-6));
            squares += y * y;
        }
        assert_true(is_close(found, squares, 1e-5));
        assert_true(out[channels] == 7);
    }
}

static void test_capping(void **state)
{
    const dn_kernels *kernels = *state;
    const float x[] = {0, 1e-3F, -0.5F, 7, -29, 100, -400, 1e4F, -1e30F, INFINITY, -INFINITY, NAN};
    float *capped = exact_copy(x, sizeof x);
    kernels->cap(capped, DN_COUNT(x), 30);
    for (size_t i = 0; i < DN_COUNT(x); i++)
        assert_true(is_close(capped[i], 30 * tanh(x[i] / 30.0), 1e-5));
    free(capped);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_rule_agrees_with_portable_and_ignores_cuts),
        cmocka_unit_test(test_convolving),
        cmocka_unit_test(test_capping),
    };
    return run_on_tiers(argc > 1 ? argv[1] : NULL, tests, DN_COUNT(tests));
}
