/* Runs steps on all ranks. Rank 0 gives the orders, and the others follow them.
 *
 * The stages form a ring: a step's wanted rows come back to the first stage, which has the head.
 * Every rank takes the steps in the order of their launch, so a later step may use any page that an
 * earlier one has given up. With one rank, nothing is sent. */
#ifndef DUNLIN_ENGINE_CREW_H
#define DUNLIN_ENGINE_CREW_H

#include "executor/cpu/decoder.h"

typedef struct {
    const dn_model *model;
    const dn_compute *compute;
    dn_step_limits limits;
    size_t pages;
    const dn_features *reader; /* of a draft that taps the model; NULL: none */
    size_t last_cache_bytes;   /* for measuring the machine */
} dn_crew_setup;

/* Where a step's rows come back to. */
typedef struct {
    float *residual_TD, *taps;
    dn_transfer transfers[2];
} dn_landing;

typedef struct {
    dn_crew_setup setup;
    dn_mesh mesh;
    dn_cache_plan cache;
    char *page_memory;
    dn_arena arena;
    dn_decoder decoder;
    dn_step step;         /* of a rank that follows */
    dn_landing *landings; /* one for each stage */
    size_t launched, landed;
    float *logit_slice;
    double last_call; /* when all ranks last had an order */
} dn_crew;

/* Work space, without the KV pool. */
size_t dn_crew_bytes(dn_crew_setup setup);
/* Start from {0}, and free it also after a failure. */
dunlin_status dn_crew_init(dn_crew *crew, dn_crew_setup setup, dunlin_error *error);
void dn_crew_free(dn_crew *crew);

/* The other ranks' whole work, until they are dismissed. */
void dn_crew_follow(dn_crew *crew);

/* The rest is rank 0's. `steps` has one for each group, and some may be empty. At most as many
 * steps as there are stages may be in flight. */
void dn_crew_launch(dn_crew *crew, const dn_step *steps);
/* Waits for the oldest. Then take each group's taps, and then each tile of each group's logits,
 * with the groups as the inner loop. */
void dn_crew_land(dn_crew *crew, const dn_step *steps);
float *dn_crew_taps(dn_crew *crew, size_t group, const dn_step *step);
float *dn_crew_logits(dn_crew *crew, size_t group, size_t first, size_t count);

/* These need all steps to have landed. */

/* Gives the memory of a group's free pages back to the system. */
void dn_crew_discard(dn_crew *crew, size_t group, dn_page first, size_t count);
/* The sums over all ranks, which measure at once. */
dunlin_status dn_crew_measure(dn_crew *crew, double *bytes_per_s, double *flops_per_s,
                              dunlin_error *error);
/* Tells idle ranks that rank 0 lives, and hears that they do. Returns when that is next due. */
double dn_crew_keep_alive(dn_crew *crew);
void dn_crew_dismiss(dn_crew *crew);

#endif
