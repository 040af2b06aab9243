/* Reads the input as a file of flags, which gives an object of bounded size or a message. */
#include "cli/flags/yaml_file.h"
#include "fuzz.h"

#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    json_object *flags;
    dunlin_error error = {0};
    if (dn_yaml_read_flags((const char *)data, size, &flags, &error) == DUNLIN_OK) {
        require(json_object_is_type(flags, json_type_object));
        require(strlen(dn_json_shown(flags)) <= 16 * size + 2 * (size_t)DN_YAML_MAX_ALIAS_BYTES);
    } else {
        require(error.message[0] != '\0');
    }
    json_object_put(flags);
    return 0;
}
