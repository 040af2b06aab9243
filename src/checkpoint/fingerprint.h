/* Tells checkpoints apart by what their files hold, wherever those lie. */
#ifndef DUNLIN_CHECKPOINT_FINGERPRINT_H
#define DUNLIN_CHECKPOINT_FINGERPRINT_H

#include "base/buffer.h"

/* Appends a line with the name and the checksum of each of the folder's files in `sets`, an OR of
 * dn_file_set. A large file is read only once: its checksum is kept in the user's cache. */
dunlin_status dn_list_checksums(const char *folder, unsigned sets, dn_buffer *list,
                                dunlin_error *error);

#endif
