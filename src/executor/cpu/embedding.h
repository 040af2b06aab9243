/* What a step's tokens bring to the residual stream. */
#ifndef DUNLIN_EXECUTOR_CPU_EMBEDDING_H
#define DUNLIN_EXECUTOR_CPU_EMBEDDING_H

#include "executor/cpu/workspace.h"

/* Starts the stream from tokens, embedded rows or patches, and an encoder's lookups. */
void dn_embed(const dn_workspace *work);
/* While the stream still has all of the step's rows. */
void dn_add_addend(const dn_workspace *work, size_t addend);

#endif
