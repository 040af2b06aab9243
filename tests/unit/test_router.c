/* The router on cases small enough to work out on paper. */
#include "base/error.h"
#include "executor/cpu/experts/router.h"
#include "random.h"
#include "unit.h"

#include <math.h>

enum { E = 6, X = 2 };

static const dn_routing PLAIN = {
    .experts = E, .chosen = X, .clusters = 1, .chosen_clusters = 1, .scale = 1};

typedef struct {
    uint32_t expert_X[X];
    float weight_X[X];
} mixture;

/* Makes the logits from which the routing gets these probabilities. */
static void check(dn_routing routing, const float *probability_E, const float *correction_E,
                  mixture expected)
{
    float logit_E[E], scratch[2 * E];
    for (size_t e = 0; e < E; e++) {
        float p = probability_E[e];
        logit_E[e] = routing.sigmoid ? logf(p / (1 - p)) : logf(p) + 100;
    }
    mixture found;
    dn_route(&routing, correction_E, logit_E, scratch, found.expert_X, found.weight_X);
    for (size_t x = 0; x < X; x++) {
        assert_int_equal(found.expert_X[x], expected.expert_X[x]);
        assert_true(fabsf(found.weight_X[x] - expected.weight_X[x]) < 1e-5F);
    }
}

static void test_the_best_come_first_and_ties_go_to_the_lowest(void **state)
{
    (void)state;
    const float probability_E[E] = {0.05F, 0.2F, 0.1F, 0.2F, 0.4F, 0.05F};
    dn_routing routing = PLAIN;
    check(routing, probability_E, NULL, (mixture){{4, 1}, {0.4F, 0.2F}});
    routing.normalize = true;
    routing.scale = 1.5F;
    check(routing, probability_E, NULL, (mixture){{4, 1}, {1, 0.5F}});
}

static void test_a_correction_chooses_but_does_not_weigh(void **state)
{
    (void)state;
    dn_routing routing = PLAIN;
    routing.sigmoid = true;
    check(routing, (float[E]){0.9F, 0.8F, 0.1F, 0.2F, 0.3F, 0.4F}, (float[E]){-1, 0, 1},
          (mixture){{2, 1}, {0.1F, 0.8F}});
}

static void test_clusters_are_judged_by_their_leaders(void **state)
{
    (void)state;
    const float probability_E[E] = {0.1F, 0.9F, 0.2F, 0.6F, 0.1F, 0.7F};
    dn_routing routing = PLAIN;
    routing.sigmoid = true;
    routing.clusters = 2;
    routing.cluster_leaders = 1;
    check(routing, probability_E, NULL, (mixture){{1, 2}, {0.9F, 0.2F}});
    routing.cluster_leaders = 2;
    check(routing, probability_E, NULL, (mixture){{5, 3}, {0.7F, 0.6F}});
}

static void test_experts_are_distinct_whatever_the_logits(void **state)
{
    (void)state;
    static const float odd[] = {NAN, INFINITY, -INFINITY, 0, 3e38F, -3e38F};
    uint64_t random = 1;
    for (size_t round = 0; round < 5000; round++) {
        dn_routing routing = PLAIN;
        routing.sigmoid = one_in(&random, 2);
        routing.clusters = random_size(&random, 1, 3);
        routing.cluster_leaders = random_size(&random, 1, 2);
        float logit_E[E], correction_E[E], scratch[2 * E];
        for (size_t e = 0; e < E; e++) {
            logit_E[e] = odd[random_size(&random, 0, DN_COUNT(odd) - 1)];
            correction_E[e] = odd[random_size(&random, 0, DN_COUNT(odd) - 1)];
        }
        mixture found;
        dn_route(&routing, round % 2 ? correction_E : NULL, logit_E, scratch, found.expert_X,
                 found.weight_X);
        assert_true(found.expert_X[0] < E && found.expert_X[1] < E);
        assert_int_not_equal(found.expert_X[0], found.expert_X[1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_best_come_first_and_ties_go_to_the_lowest),
        cmocka_unit_test(test_a_correction_chooses_but_does_not_weigh),
        cmocka_unit_test(test_clusters_are_judged_by_their_leaders),
        cmocka_unit_test(test_experts_are_distinct_whatever_the_logits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
