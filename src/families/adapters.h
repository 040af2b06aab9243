/* Turns an adapter's tensors into changes of a model's weights. */
#ifndef DUNLIN_FAMILIES_ADAPTERS_H
#define DUNLIN_FAMILIES_ADAPTERS_H

#include "checkpoint/peft.h"
#include "families/blueprint.h"
#include "model/adapter.h"

/* Fails unless every tensor is used or can change no answer. All of the adapter's memory is
 * `adapter->changes`, to free() also after a failure. */
dunlin_status dn_adapter_read(const dn_blueprint *blueprint, const dn_peft *peft, size_t most_rank,
                              size_t most_bytes, dn_adapter *adapter, dunlin_error *error);

#endif
