/* The tensors of a state dict that torch.save wrote, as ranges of its file. */
#ifndef DUNLIN_CHECKPOINT_TORCH_ARCHIVE_H
#define DUNLIN_CHECKPOINT_TORCH_ARCHIVE_H

#include "checkpoint/tensors.h"

/* Adds the tensors of the newest of `tensors`' files, which has `file_bytes` bytes. */
dunlin_status dn_torch_archive_list(dn_tensors *tensors, size_t file_bytes, dunlin_error *error);

#endif
