/* Opens the one or many safetensors files of a checkpoint, and checks every header. */
#ifndef DUNLIN_CHECKPOINT_SAFETENSORS_H
#define DUNLIN_CHECKPOINT_SAFETENSORS_H

#include "checkpoint/tensors.h"

/* `folder` may be a GGUF file. Start from {0}, and close also after a failure. */
dunlin_status dn_tensors_open(const char *folder, dn_tensors *tensors, dunlin_error *error);
/* Likewise, but a folder without safetensors may have a pytorch_model.bin, which is read as data.
 */
dunlin_status dn_tensors_open_draft(const char *folder, dn_tensors *tensors, dunlin_error *error);
/* Likewise for an adapter's one file, of either kind. */
dunlin_status dn_tensors_open_adapter(const char *folder, dn_tensors *tensors, dunlin_error *error);

#endif
