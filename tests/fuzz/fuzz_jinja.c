/* Reads the input as a chat if it is JSON, and as a template otherwise. */
#include "base/utf8.h"
#include "fuzz.h"
#include "text/chat_template_input.h"
#include "text/jinja/jinja.h"

#include <assert.h>
#include <string.h>

/* Far below the real limit, so that a hang stands out. */
enum { MAX_STEPS = 100000 };

static const char variables_json[] =
    "{\"word\": \"h\\u00e9llo w\\u0000rld\", \"numbers\": [3, -1, 2.5, 18446744073709551615],"
    " \"mixed\": {\"b\": 1, \"a\": [null, true, {}]}, \"tools\": null,"
    " \"messages\": [{\"role\": \"user\", \"content\": \"Hi\"}, {\"role\": \"assistant\"}]}";

static void render(const char *source, size_t length, json_object *variables)
{
    dn_jinja_template *compiled;
    dunlin_error error = {0};
    dn_buffer text = {0};
    if (dn_jinja_compile(source, length, &compiled, &error) == DUNLIN_OK) {
        dn_jinja_loops_over(compiled, "content");
        dn_jinja_render(compiled, variables, MAX_STEPS, &text, &error);
    }
    assert(dn_utf8_valid_length(text.data, text.length) == text.length);
    assert(dn_utf8_valid_length(error.message, strlen(error.message)) == strlen(error.message));
    dn_buffer_free(&text);
    dn_jinja_free(compiled);
}

static void render_chat(json_object *chat, bool keep_parts, bool fill_gaps)
{
    static const char source[] = "{{ messages }} {{ tools|tojson(indent=1, sort_keys=true) }}";
    dn_chat_input input = {chat, json_object_new_object(), keep_parts, fill_gaps};
    dn_chat_variables variables;
    if (dn_chat_variables_build(&input, &variables, NULL) == DUNLIN_OK)
        render(source, sizeof source - 1, variables.values);
    json_object_put(variables.values);
    json_object_put(input.special_tokens);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    json_object *json;
    if (dn_json_parse((const char *)data, size, "the chat", &json, NULL) == DUNLIN_OK)
        render_chat(json, size & 1, size & 2);
    else if (dn_json_parse(variables_json, strlen(variables_json), "", &json, NULL) == DUNLIN_OK)
        render((const char *)data, size, json);
    json_object_put(json);
    return 0;
}
