/* read_json [strict]: each line of the input is a text in hexadecimal. Answers each with a line of
 * JSON: {"value": ..., "number": its exact value if it is one}, or {"error": "..."}. */
#include "base/json.h"

#include <locale.h>
#include <stdio.h>
#include <stdlib.h>

static void answer(const char *text, size_t length, bool strict)
{
    json_object *value;
    dunlin_error error;
    dn_buffer out = {0};
    dn_json_reader reader = {.strict = strict};
    if (dn_json_read(&reader, text, length, "the text", &value, &error) == DUNLIN_OK) {
        dn_buffer_append_text(&out, "{\"value\":");
        dn_json_append(&out, value);
        if (json_object_is_type(value, json_type_double))
            dn_buffer_printf(&out, ",\"number\":\"%a\"", json_object_get_double(value));
    } else {
        dn_buffer_append_text(&out, "{\"error\":");
        dn_json_append_string(&out, error.message);
    }
    printf("%s}\n", out.data);
    dn_buffer_free(&out);
    json_object_put(value);
}

int main(int argc, char **argv)
{
    (void)argv;
    if (!setlocale(LC_NUMERIC, ""))
        return 1;
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t length; (length = getline(&line, &capacity, stdin)) > 0;) {
        size_t size = (size_t)length / 2;
        for (size_t i = 0; i < size; i++)
            line[i] = (char)strtol((char[]){line[2 * i], line[2 * i + 1], '\0'}, NULL, 16);
        answer(line, size, argc > 1);
    }
    free(line);
    return 0;
}
