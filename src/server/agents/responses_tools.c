#include "server/agents/responses_tools.h"

#include "base/words.h"

json_object *dn_function_name(dn_translation *in, const json_object *named)
{
    dn_text_span name = dn_span_of_string(dn_must_have(in, named, "name", json_type_string));
    dn_text_span space = dn_span_of_string(dn_may_have(in, named, "namespace", json_type_string));
    dn_buffer text = {0};
    dn_buffer_append(&text, space.data, space.length);
    dn_buffer_append_text(&text, space.length ? "__" : "");
    dn_buffer_append(&text, name.data, name.length);
    json_object *joined = dn_string_of(&text);
    if (!joined)
        dn_fields_fail_memory(&in->fields);
    return joined;
}

static void add_paragraph(dn_buffer *text, const char *paragraph)
{
    dn_buffer_append_text(text, text->length && *paragraph ? "\n\n" : "");
    dn_buffer_append_text(text, paragraph);
}

/* A pattern can hold a string inside JSON. A grammar cannot, so it is only shown. */
static void make_custom(dn_translation *in, json_object *function, const json_object *format)
{
    json_object *schema = dn_put(in, function, "parameters", json_object_new_object());
    dn_put_word(in, schema, "type", "object");
    json_object *input = dn_child(in, dn_child(in, schema, "properties", json_type_object),
                                  DN_CUSTOM_INPUT, json_type_object);
    dn_put_word(in, input, "type", "string");
    dn_push(in, dn_child(in, schema, "required", json_type_array),
            json_object_new_string(DN_CUSTOM_INPUT));
    dn_put(in, schema, "additionalProperties", json_object_new_boolean(false));

    const char *type = dn_word_at(in, format, "type", "text");
    bool has_grammar = strcmp(type, "grammar") == 0;
    const char *syntax = has_grammar ? dn_word_at(in, format, "syntax", NULL) : "";
    const char *definition = has_grammar ? dn_word_at(in, format, "definition", NULL) : "";
    if (has_grammar ? !dn_among("lark|regex", syntax) : strcmp(type, "text") != 0)
        dn_refuse_at(in, "format", "must be text, or a grammar whose syntax is lark or regex");
    dn_buffer text = {0};
    dn_buffer_append_text(&text, "The tool's input, as plain text.");
    if (has_grammar)
        dn_buffer_printf(&text, " It must match this %s:\n%s",
                         strcmp(syntax, "lark") == 0 ? "Lark grammar" : "pattern", definition);
    dn_put(in, input, "description", dn_string_of(&text));
    if (strcmp(syntax, "regex") != 0)
        return;
    dn_buffer_printf(&text, "^(?:%s)$", definition);
    dn_put(in, input, "pattern", dn_string_of(&text));
    dn_put(in, function, "strict", json_object_new_boolean(true));
}

static void note_callee(dn_translation *in, json_object *function_name, json_object *callee)
{
    json_object *callees = dn_child(in, in->given, DN_CALLEES, json_type_object);
    const char *name = dn_span_of_string(function_name).data;
    if (dn_json_get(callees, name))
        dn_refuse_at(in, NULL, "repeats the name %.80s", name);
    dn_put_shared(in, callees, name, callee);
}

/* While a namespace is being read, call->given has it under this key. */
static const char OPEN_NAMESPACE[] = "namespace";

static void read_function(dn_translation *in, json_object *tool)
{
    const char *type = dn_word_at(in, tool, "type", NULL);
    if (!dn_among("function|custom", type)) {
        dn_refuse_type(in, "a tool", type);
        return;
    }
    json_object *space = dn_json_get(in->given, OPEN_NAMESPACE), *callee = json_object_new_object();
    dn_put_word(in, callee, "type", type);
    dn_put_shared(in, callee, "name", dn_json_get(tool, "name"));
    dn_put_shared(in, callee, "namespace", dn_json_get(space, "name"));
    json_object *name = dn_function_name(in, callee);
    note_callee(in, name, callee);
    json_object *description = dn_may_have(in, tool, "description", json_type_string);
    json_object *parameters = dn_may_have(in, tool, "parameters", json_type_object);
    json_object *function = dn_add_tool(in, name, description, parameters,
                                        dn_may_have(in, tool, "strict", json_type_boolean));
    json_object_put(name);
    json_object_put(callee);
    if (strcmp(type, "custom") == 0)
        make_custom(in, function, dn_may_have(in, tool, "format", json_type_object));
    /* What a namespace says of itself may be long, so only its first tool tells it. */
    if (space && tool == json_object_array_get_idx(dn_json_get(space, "tools"), 0)) {
        dn_buffer text = {0};
        add_paragraph(&text, dn_span_of_string(dn_json_get(space, "description")).data);
        add_paragraph(&text, dn_span_of_string(description).data);
        dn_put(in, function, "description", dn_string_of(&text));
    }
}

static void read_tool(dn_translation *in, json_object *tool)
{
    if (strcmp(dn_word_at(in, tool, "type", NULL), "namespace") != 0) {
        read_function(in, tool);
        return;
    }
    enum { LONGEST_NAME = 256 }; /* each of its tools repeats it */
    if (dn_body_text_length(dn_must_have(in, tool, "name", json_type_string)) > LONGEST_NAME)
        dn_refuse_at(in, "name", "may have at most %d characters", LONGEST_NAME);
    dn_may_have(in, tool, "description", json_type_string);
    dn_must_have(in, tool, "tools", json_type_array);
    dn_put_shared(in, in->given, OPEN_NAMESPACE, tool);
    dn_read_each(in, tool, "tools", read_function);
    json_object_object_del(in->given, OPEN_NAMESPACE);
}

static void name_choice(dn_translation *in, json_object *own, const json_object *given)
{
    const char *type = dn_word_at(in, given, "type", NULL);
    if (!dn_among("function|custom", type))
        dn_refuse_type(in, "a choice", type);
    json_object *name = dn_function_name(in, given);
    dn_name_function(in, own, name);
    json_object_put(name);
}

static void read_allowed_tool(dn_translation *in, json_object *tool)
{
    json_object *allowed = dn_json_get(dn_json_get(in->chat, "tool_choice"), "allowed_tools");
    name_choice(in, dn_push(in, dn_json_get(allowed, "tools"), json_object_new_object()), tool);
}

static void read_choice(dn_translation *in, json_object *choice)
{
    static const char allowed_tools[] = "allowed_tools";
    json_object *own = dn_child(in, in->chat, "tool_choice", json_type_object);
    if (strcmp(dn_word_at(in, choice, "type", NULL), allowed_tools) != 0) {
        name_choice(in, own, choice);
        return;
    }
    dn_put_word(in, own, "type", allowed_tools);
    json_object *allowed = dn_child(in, own, allowed_tools, json_type_object);
    dn_put_word(in, allowed, "mode", dn_word_at(in, choice, "mode", "auto"));
    dn_child(in, allowed, "tools", json_type_array);
    dn_must_have(in, choice, "tools", json_type_array);
    dn_read_each(in, choice, "tools", read_allowed_tool);
}

void dn_read_response_tools(dn_translation *in)
{
    static const char key[] = "tool_choice";
    dn_read_each(in, in->given, "tools", read_tool);
    if (dn_json_text(in->given, key))
        dn_put_shared(in, in->chat, key, dn_json_get(in->given, key));
    else
        dn_read_object(in, in->given, key, read_choice);
}
