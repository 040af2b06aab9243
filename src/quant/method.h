/* The methods that Dunlin runs: finds a quantization_config's, and has it read the rules. */
#ifndef DUNLIN_QUANT_METHOD_H
#define DUNLIN_QUANT_METHOD_H

#include "quant/quantization.h"

/* Reads them from `config`, which must outlive it, or else from the method's separate file
 * in `folder`, which may be NULL. Free it also after a failure. */
dunlin_status dn_quantization_read(dn_quantization *quantization, const char *folder,
                                   const json_object *config, dunlin_error *error);
void dn_quantization_free(dn_quantization *quantization);

/* Whether `name`, in vLLM's spelling, is this checkpoint's method. */
bool dn_quantization_is(const dn_quantization *quantization, const char *name);

#endif
