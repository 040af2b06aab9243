/* Reads a YAML file of flags into a JSON object. */
#ifndef DUNLIN_CLI_FLAGS_YAML_FILE_H
#define DUNLIN_CLI_FLAGS_YAML_FILE_H

#include "base/json.h"

enum {
    DN_YAML_MAX_BYTES = 256 << 10,
    DN_YAML_MAX_DEPTH = 32,
    DN_YAML_MAX_ALIAS_BYTES = 1 << 20 /* of all that aliases stand for, as JSON */
};

/* A flag's own value or list holds text as it was written, or null, since only the flag knows
 * whether 0123 is a number. Within maps, scalars have their YAML 1.1 types. An empty file gives an
 * empty object. Release *flags also after a failure. */
dunlin_status dn_yaml_read_flags(const char *text, size_t length, json_object **flags,
                                 dunlin_error *error);

/* Whether YAML 1.1 takes the word for a boolean. */
bool dn_yaml_boolean(const char *word, bool *value);

#endif
