/* One use of a flag, on the command line or in a file: which flag is meant, and storing its value.
 */
#ifndef DUNLIN_CLI_FLAGS_USE_H
#define DUNLIN_CLI_FLAGS_USE_H

#include "cli/flags/flags.h"

typedef struct {
    const dn_flag *flag;
    char origin[DN_MAX_FLAG_NAME + 2]; /* "--name" */
    char key[DN_MAX_FLAG_NAME];        /* "name", with underscores */
    bool negated;
    const char *path; /* the dotted keys after the name, or NULL */
    size_t path_length;
    const char *value; /* what follows "=", or NULL */
} dn_flag_use;

/* Reads a word such as --no-name, -tp or --name.key=value, which must outlive the use. */
dunlin_status dn_identify_flag(unsigned command, const char *word, dn_flag_use *use,
                               dunlin_error *error);

/* The object that holds the flag's value. */
json_object *dn_flag_home(const dn_arguments *arguments, const dn_flag *flag);
/* Sets the flag's value, or adds it to its list. A boolean has no text. */
dunlin_status dn_store_flag(const dn_arguments *arguments, const dn_flag_use *use, const char *text,
                            dunlin_error *error);

#endif
