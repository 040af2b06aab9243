/* What adapters add to products, inside those products' own loop. Threads first share out the
 * tokens' *narrowing* by each `down`. Nobody waits for that before a strip of the base is done, and
 * then its tiles are *widened* by `up` while they are in cache. */
#ifndef DUNLIN_EXECUTOR_CPU_PRODUCTS_LOW_RANK_H
#define DUNLIN_EXECUTOR_CPU_PRODUCTS_LOW_RANK_H

#include "executor/cpu/compute.h"
#include "executor/cpu/packing/matrix.h"
#include "executor/cpu/products/operand.h"
#include "model/adapter.h"
#include "model/step.h"

typedef struct dn_low_ranks dn_low_ranks;
/* One matrix of a loop. */
typedef struct dn_adapted dn_adapted;

/* NULL without slots, which the next four allow. */
dn_low_ranks *dn_low_ranks_lay_out(const dn_compute *compute, dn_adapter_limits limits,
                                   size_t most_tokens, dn_arena *arena);
/* From now on, products that adapters may change are of the step's rows. */
void dn_low_ranks_take_rows(dn_low_ranks *work, const dn_step *step);
/* After that: only of the wanted ones. */
void dn_low_ranks_keep_wanted(dn_low_ranks *work, const dn_step *step);

/* Before a loop. */
void dn_low_ranks_begin(dn_low_ranks *work);
/* NULL unless some row's adapter changes the matrix. */
const dn_adapted *dn_low_ranks_add(dn_low_ranks *work, const dn_packed_linear *linear,
                                   const dn_operand *input);

/* Within the loop, before a thread's strips. */
void dn_low_ranks_narrow(dn_low_ranks *work, size_t thread);
/* Lists what a strip should fetch: the `up`s of its panels, and as much of the next loop's `down`s
 * as its items are of all `item_count`. Says whether that is anything. */
bool dn_low_ranks_list_errands(const dn_low_ranks *work, const dn_adapted *const matrices[2],
                               dn_range panels, dn_range items, size_t item_count,
                               dn_errands *errands);
/* `sums` is [token][stride], from the first token's first panel on. Unless its `up`s are
 * fetched by errands, a strip fetches the next one's. */
void dn_adapted_widen(const dn_adapted *matrix, dn_range panels, dn_range tokens, float *sums,
                      size_t stride, bool is_fetched);

#endif
