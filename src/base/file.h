/* Reading files, with errors that name them. */
#ifndef DUNLIN_BASE_FILE_H
#define DUNLIN_BASE_FILE_H

#include "base/buffer.h"

/* Whether `folder`/`name` exists, following links. A pipe does not count, since reading it could
 * wait for ever. */
bool dn_file_exists(const char *folder, const char *name);
bool dn_is_folder(const char *path);
/* Makes the folders up to the last slash that are missing, for this user alone. A failure shows
 * when they are used. */
void dn_make_private_folders(char *path);
/* Makes a folder so, whose name ends with a slash. Gives why it is not this user's alone, or NULL.
 */
const char *dn_private_folder_fault(char *folder);

/* Fails with "cannot `action` `path`: " and errno's text. */
dunlin_status dn_fail_errno(dunlin_error *error, const char *action, const char *path);

/* Appends all that `fd` holds, up to `limit` bytes, without a UTF-8 byte-order mark. UTF-16 with a
 * byte-order mark is refused by name. `name` is for messages. */
dunlin_status dn_read_text_fd(int fd, const char *name, size_t limit, dn_buffer *text,
                              dunlin_error *error);
dunlin_status dn_read_text_with_nuls(const char *path, size_t limit, dn_buffer *text,
                                     dunlin_error *error);
/* The same, but refuses a NUL, so the text is whole as a C string too. */
dunlin_status dn_read_text(const char *path, size_t limit, dn_buffer *text, dunlin_error *error);

/* Turns CRLF into LF in place, as Python does when it reads a text file. */
void dn_normalize_newlines(dn_buffer *text);

#endif
