/* The slots of LoRA adapters on a card, and which of a step's tokens take which. */
#ifndef DUNLIN_EXECUTOR_CUDA_PRODUCTS_ADAPTERS_ADAPTERS_H
#define DUNLIN_EXECUTOR_CUDA_PRODUCTS_ADAPTERS_ADAPTERS_H

#include "executor/cuda/products/adapters/arguments.h"
#include "executor/cuda/products/products.h"

/* Between the plan and the load of the products of a shard of `setup`'s target. */
dunlin_status dn_cuda_plan_adapters(dn_cuda_products *products, const dn_executor_setup *setup,
                                    dunlin_error *error);
/* As an executor's `set_adapter`. */
dunlin_status dn_cuda_set_adapter(dn_cuda_products *products, size_t slot,
                                  const dn_adapter *adapter, dunlin_error *error);

/* Of a step of at most `most` tokens. These lie in one block, on the host or on the card. */
typedef struct {
    uint32_t *slot_T; /* NULL: no token has an adapter */
    uint32_t *sorted_T;
    dn_token_tile *tiles;
    size_t most, tile_count;
} dn_cuda_adapted;

/* The size of that block: 0 without slots. */
size_t dn_cuda_adapted_bytes(const dn_cuda_products *products, size_t most);
dn_cuda_adapted dn_cuda_adapted_at(const dn_cuda_products *products, size_t most, void *block);
/* Fills a block on the host. */
void dn_cuda_sort_adapted(const dn_cuda_products *products, const dn_step *step,
                          dn_cuda_adapted adapted);

/* From now on, products by adaptable matrices are of that step's tokens, and add their changes. */
void dn_cuda_adapt(dn_cuda_products *products, dn_cuda_adapted on_card);

#endif
