/* The names of GGUF files: their parts, and which of several a tag such as Q4_K_M means. */
#ifndef DUNLIN_CHECKPOINT_GGUF_NAMES_H
#define DUNLIN_CHECKPOINT_GGUF_NAMES_H

#include "base/json.h"

bool dn_has_gguf_ending(const char *name);
/* The M of a name that ends like "-0000N-of-0000M.gguf", or 0. */
size_t dn_gguf_part_count(const char *name);
/* Changes the name of one part into that of another, counted from 0. */
void dn_gguf_name_part(char *name, size_t part);

/* Chooses among the keys of `files`, which are those of `place`. Without a tag there must be only
 * one model. Gives the file or its first part, to free(). */
dunlin_status dn_gguf_choose(const char *place, json_object *files, const char *tag, char **chosen,
                             dunlin_error *error);
/* The GGUF files in a folder and in those directly under it, as the keys of an object, or NULL when
 * out of memory. */
json_object *dn_gguf_files_in(const char *folder);

#endif
