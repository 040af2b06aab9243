/* Presents a GGUF file's tensors as those of the original checkpoint. */
#ifndef DUNLIN_CHECKPOINT_GGUF_RENAMING_H
#define DUNLIN_CHECKPOINT_GGUF_RENAMING_H

#include "checkpoint/gguf/file.h"

/* Lists them in `renamed`, which starts from {0}, without the files. RoPE's factors are left out.
 */
dunlin_status dn_gguf_rename(const dn_gguf *gguf, dn_tensors *renamed, dunlin_error *error);

#endif
