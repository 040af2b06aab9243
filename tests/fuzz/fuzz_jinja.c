/* Reads the input as a chat if it is JSON, and as a template otherwise. */
#include "base/utf8.h"
#include "fuzz.h"
#include "text/chat/prompt.h"
#include "text/chat/read_chat.h"

#include <assert.h>
#include <string.h>

/* Far below the real limit, so that a hang stands out. */
enum { MAX_STEPS = 100000 };

static const char variables_json[] =
    "{\"word\": \"h\\u00e9llo w\\u0000rld\", \"numbers\": [3, -1, 2.5, 18446744073709551615],"
    " \"mixed\": {\"b\": 1, \"a\": [null, true, {}]}, \"tools\": null,"
    " \"messages\": [{\"role\": \"user\", \"content\": \"Hi\"}, {\"role\": \"assistant\"}]}";

static void label_strings(const void *labels, const json_object *value, dn_jinja_label *label)
{
    (void)labels;
    label->origin = (uint32_t)json_object_get_string_len(value);
}

static void check_output(const dn_jinja_output *output, const dunlin_error *error)
{
    assert(dn_utf8_valid_length(output->text.data, output->text.length) == output->text.length);
    assert(dn_utf8_valid_length(error->message, strlen(error->message)) == strlen(error->message));
    for (size_t i = 0, end = 0; i < output->origins.count; end = output->origins.runs[i++].end) {
        dn_origin_run run = output->origins.runs[i];
        assert(end <= run.start && run.start < run.end && run.end <= output->text.length);
    }
}

static void render(const char *source, size_t length, json_object *variables)
{
    dn_jinja_template *compiled;
    dunlin_error error = {0};
    dn_jinja_output output = {0};
    if (dn_jinja_compile(source, length, &compiled, &error) == DUNLIN_OK) {
        dn_jinja_loops_over(compiled, "content");
        dn_jinja_input input = {variables, MAX_STEPS, .find_label = label_strings};
        dn_jinja_render(compiled, &input, &output, &error);
    }
    check_output(&output, &error);
    dn_jinja_output_free(&output);
    dn_jinja_free(compiled);
}

/* All but the first leave things out or fail, so that chats are reshaped. */
static void render_chat(json_object *json, size_t choice)
{
    static const char *const sources[] = {
        "{{ messages }} {{ tools|tojson(indent=1, sort_keys=true) }}",
        "{% for m in messages if m.role != 'system' %}"
        "{{ m.tool_calls[0] if m.tool_calls else m.content + '' }}{% endfor %}{{ tools|join }}",
        "{% for m in messages %}{% for p in m.content %}"
        "{{ p.thinking if p.type == 'thinking' else p.text }}{% endfor %}{% endfor %}",
        "{% for m in messages %}{{ m.content.split('</think>')[-1] }}"
        "{{ raise_exception('') if (m.role == 'user') != loop.index is odd }}{% endfor %}",
        "{% for m in messages %}{{ m.tool_calls if m.content is none else m.content }}{% endfor %}"
        "{% for m in messages if m.role != 'tool' and not m.tool_calls %}"
        "{{ raise_exception('') if (m.role == 'user') != loop.index is odd }}{% endfor %}"};
    const char *source = sources[choice % DN_COUNT(sources)];
    dn_jinja_template *compiled;
    if (dn_jinja_compile(source, strlen(source), &compiled, NULL) != DUNLIN_OK)
        return;
    dn_chat chat = {.template = {compiled, {source, strlen(source)}, json_object_new_object()}};
    dn_jinja_output prompt = {0};
    if (dn_chat_read(&chat, json, NULL) == DUNLIN_OK)
        dn_chat_render(&chat, &prompt, NULL);
    dn_jinja_output_free(&prompt);
    dn_chat_free(&chat);
    json_object_put(chat.template.special_tokens);
    dn_jinja_free(compiled);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    json_object *json;
    if (dn_json_parse((const char *)data, size, "the chat", &json, NULL) == DUNLIN_OK)
        render_chat(json, size);
    else if (dn_json_parse(variables_json, strlen(variables_json), "", &json, NULL) == DUNLIN_OK)
        render((const char *)data, size, json);
    json_object_put(json);
    return 0;
}
