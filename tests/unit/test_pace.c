/* Adaptive depth, on a made-up machine. */
#include "engine/speculation/pace.h"

#include "base/error.h"
#include "unit.h"

#include <math.h>

enum { DEPTH = 8, MOST_STREAMS = 16, GRADE = 5, ROUNDS = 3000 };

typedef struct {
    double memory_s, row_s; /* a pass takes the longer of reading and multiplying */
    double noise;
} machine;

static double uniform(uint64_t *state)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (double)(*state >> 11) * 0x1p-53;
}

static double pass_s(machine host, size_t rows)
{
    return fmax(host.memory_s, host.row_s * (double)rows);
}

/* Returns the speed-up over never guessing, with guesses that each hold by `chance`. */
static double simulate(dn_pace *pace, machine host, size_t streams, double chance)
{
    uint64_t random = 1;
    double seconds = 0, all_tokens = 0, saved_s;
    for (size_t round = 0; round < ROUNDS; round++) {
        float chances[DEPTH * MOST_STREAMS];
        for (size_t i = 0; i < DEPTH * streams; i++)
            chances[i] =
                (i < streams ? 1 : chances[i - streams]) * (float)dn_pace_chance(pace, GRADE);
        size_t count = dn_costs_known(&pace->target, streams)
                           ? dn_pace_choose(pace, streams, chances, DEPTH * streams, &saved_s)
                           : 0;
        size_t tokens = streams;
        for (size_t stream = 0; stream < streams; stream++)
            for (size_t i = stream; i < DEPTH * streams; i += streams) {
                bool holds = uniform(&random) < chance;
                dn_pace_judge(pace, GRADE, holds);
                if (!holds || i >= count)
                    break;
                tokens++;
            }
        double step_s = pass_s(host, streams + count);
        double measured_s = step_s * (1 + host.noise * (2 * uniform(&random) - 1));
        dn_costs_record(&pace->target, streams + count,
                        round % 97 == 50 ? 20 * step_s : measured_s);
        dn_pace_end_round(pace, streams, tokens, measured_s);
        seconds += step_s;
        all_tokens += (double)tokens;
    }
    return all_tokens / (double)streams * pass_s(host, streams) / seconds;
}

static double best_fixed_depth(machine host, size_t streams, double chance)
{
    double best = 1, tokens = 1;
    for (size_t depth = 1; depth <= DEPTH; depth++) {
        tokens += pow(chance, (double)depth);
        best = fmax(best, tokens * pass_s(host, streams) / pass_s(host, streams * (depth + 1)));
    }
    return best;
}

static void test_depth_is_nearly_the_best_and_never_much_worse_than_none(void **state)
{
    (void)state;
    static const machine hosts[] = {{0.1, 0.02, 0.1}, {0.1, 0.005, 0.1}, {0.01, 0.009, 0.1}};
    static const double chances[] = {0, 0.1, 0.4, 0.7, 0.95};
    for (size_t h = 0; h < DN_COUNT(hosts); h++)
        for (size_t streams = 1; streams <= MOST_STREAMS; streams *= 4)
            for (size_t c = 0; c < DN_COUNT(chances); c++) {
                dn_pace pace = {0};
                dn_costs_record(&pace.target, 200, pass_s(hosts[h], 200));
                double found = simulate(&pace, hosts[h], streams, chances[c]);
                double best = best_fixed_depth(hosts[h], streams, chances[c]);
                if (found < 0.98 || found < 0.9 * best)
                    fail_msg("machine %zu, %zu streams, chance %.2f: %.3f of a possible %.3f", h,
                             streams, chances[c], found, best);
            }
}

static void test_it_follows_a_change_of_load_and_of_text(void **state)
{
    (void)state;
    machine host = {0.1, 0.02, 0.05};
    dn_pace pace = {0};
    assert_true(simulate(&pace, host, 1, 0.9) > 3.5);
    assert_true(simulate(&pace, host, 16, 0.5) > 0.98);
    assert_true(simulate(&pace, host, 1, 0) > 0.98);
    assert_true(simulate(&pace, host, 1, 0.9) > 3.5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_depth_is_nearly_the_best_and_never_much_worse_than_none),
        cmocka_unit_test(test_it_follows_a_change_of_load_and_of_text),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
