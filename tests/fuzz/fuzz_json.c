/* Reads the input as JSON. What is strictly JSON is read the same leniently, and what is read is
 * written as a text that reads back the same. */
#include "base/json.h"
#include "fuzz.h"

#include <string.h>

/* The value written again, to free(), or NULL if the text is refused. */
static char *rewritten(const char *text, size_t length, bool strict)
{
    json_object *value;
    dunlin_error error = {0};
    dn_json_reader reader = {.strict = strict};
    if (dn_json_read(&reader, text, length, "the input", &value, &error) != DUNLIN_OK) {
        require(!value && strstr(error.message, "the input"));
        return NULL;
    }
    require(reader.values <= length);
    char *copy = strdup(dn_json_shown(value));
    json_object_put(value);
    return copy;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *strict = rewritten((const char *)data, size, true);
    char *lenient = rewritten((const char *)data, size, false);
    require(!strict || (lenient && strcmp(strict, lenient) == 0));
    if (lenient) {
        char *again = rewritten(lenient, strlen(lenient), strict != NULL);
        require(again && strcmp(again, lenient) == 0);
        free(again);
    }
    free(strict);
    free(lenient);
    return 0;
}
