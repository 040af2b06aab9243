/* Tells checkpoints apart by what their files hold, wherever those lie. */
#ifndef DUNLIN_CHECKPOINT_FINGERPRINT_H
#define DUNLIN_CHECKPOINT_FINGERPRINT_H

#include "base/buffer.h"
#include "checkpoint/tensors.h"

/* Appends a line with the name and the checksum of each of the folder's files in `sets`, an OR of
 * dn_file_set. A large file is read only once: its checksum is kept in the user's cache. */
dunlin_status dn_list_checksums(const char *folder, unsigned sets, dn_buffer *list,
                                dunlin_error *error);
/* Appends each tensor's name, type and size, and the middle of at most so many of them. */
void dn_list_samples(const dn_tensors *tensors, size_t most, dn_buffer *list);
/* Appends what any change to the folder's configs or to the open tensors changes, reading little of
 * those. Unlike checksums, it may differ for a copy. */
dunlin_status dn_list_stamps(const char *folder, const dn_tensors *tensors, dn_buffer *list,
                             dunlin_error *error);

#endif
