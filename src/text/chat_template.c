/* Finds a checkpoint's templates and special tokens, and chooses and runs one for a chat. */
#include "text/chat_template.h"

#include "base/file.h"
#include "text/chat_template_input.h"
#include "text/jinja/jinja.h"
#include "text/jinja/text.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>

/* The allowance grows with the chat because some templates, such as gpt-oss's, look at all later
 * messages for each tool call. */
enum { BASE_STEPS = 50000000, STEPS_PER_MESSAGE = 75000, MOST_MESSAGES_COUNTED = 10000 };

typedef struct {
    char *name;
    dn_jinja_template *compiled; /* or NULL, for the reason in `failure` */
    dunlin_error failure;
} named_template;

struct dn_chat_template {
    named_template *templates;
    size_t count, capacity;
    dn_buffer sources;
    json_object *special_tokens;
    dunlin_error failure; /* why the checkpoint's files could not be read, if so */
};

static const named_template *find_template(const dn_chat_template *set, const char *name)
{
    for (size_t i = set->count; i-- > 0;)
        if (strcmp(set->templates[i].name, name) == 0)
            return &set->templates[i];
    return NULL;
}

/* A template that does not compile fails only the chats that need it. */
static dunlin_status add_template(dn_chat_template *set, const char *name, const char *source,
                                  size_t length, const char *origin, dunlin_error *error)
{
    if (!dn_reserve(&set->templates, &set->capacity, set->count + 1, sizeof *set->templates))
        return dn_fail_memory(error);
    named_template *added = &set->templates[set->count];
    *added = (named_template){.name = strdup(name)};
    dn_buffer_append(&set->sources, source, length);
    set->count += added->name != NULL;
    if (!added->name || set->sources.failed)
        return dn_fail_memory(error);
    dunlin_status status = dn_jinja_compile(source, length, &added->compiled, &added->failure);
    if (status != DUNLIN_OK && origin)
        dn_error_prefix(&added->failure, "%s", origin);
    return status == DUNLIN_ERROR_MEMORY ? dn_fail_memory(error) : DUNLIN_OK;
}

static dunlin_status add_file(dn_chat_template *set, const char *name, const char *folder,
                              const char *file, dunlin_error *error)
{
    char *path = dn_format("%s/%s", folder, file);
    if (!path)
        return dn_fail_memory(error);
    dn_buffer text = {0};
    dunlin_status status = dn_read_text(path, DN_JINJA_MAX_SOURCE_BYTES, &text, error);
    if (status == DUNLIN_OK)
        status = add_template(set, name, text.data, text.length, path, error);
    dn_buffer_free(&text);
    free(path);
    return status;
}

static dunlin_status add_additional_files(dn_chat_template *set, const char *folder,
                                          dunlin_error *error)
{
    char *path = dn_format("%s/additional_chat_templates", folder);
    if (!path)
        return dn_fail_memory(error);
    dunlin_status status = DUNLIN_OK;
    DIR *listing = opendir(path);
    if (!listing && dn_is_folder(path))
        status = dn_fail_errno(error, "list", path);
    for (struct dirent *entry; listing && status == DUNLIN_OK && (entry = readdir(listing));) {
        const char *extension = strrchr(entry->d_name, '.');
        if (!extension || strcmp(extension, ".jinja") != 0 || !dn_file_exists(path, entry->d_name))
            continue;
        char *name = strndup(entry->d_name, (size_t)(extension - entry->d_name));
        status = name ? add_file(set, name, path, entry->d_name, error) : dn_fail_memory(error);
        free(name);
    }
    if (listing)
        closedir(listing);
    free(path);
    return status;
}

static dunlin_status add_configured(dn_chat_template *set, const char *name, json_object *source,
                                    dunlin_error *error)
{
    if (!name || !json_object_is_type(source, json_type_string))
        return dn_fail_field(error, "chat_template",
                             "tokenizer_config.json: chat_template must be a string, or a list of "
                             "objects with a name and a template");
    return add_template(set, name, json_object_get_string(source),
                        (size_t)json_object_get_string_len(source), "tokenizer_config.json", error);
}

static dunlin_status add_checkpoint_templates(dn_chat_template *set, const char *folder,
                                              json_object *config, dunlin_error *error)
{
    if (dn_file_exists(folder, "chat_template.jinja"))
        DN_TRY(add_file(set, "default", folder, "chat_template.jinja", error));
    DN_TRY(add_additional_files(set, folder, error));
    json_object *configured = dn_json_get(config, "chat_template");
    if (set->count || !configured)
        return DUNLIN_OK;
    if (!json_object_is_type(configured, json_type_array))
        return add_configured(set, "default", configured, error);
    for (size_t i = 0; i < json_object_array_length(configured); i++) {
        json_object *entry = json_object_array_get_idx(configured, i);
        DN_TRY(add_configured(set, dn_json_text(entry, "name"), dn_json_get(entry, "template"),
                              error));
    }
    return DUNLIN_OK;
}

/* A token is a string, or an object with its "content". */
static dunlin_status add_special_tokens(dn_chat_template *set, json_object *source, bool any_name,
                                        dunlin_error *error)
{
    if (!json_object_is_type(source, json_type_object))
        return DUNLIN_OK;
    json_object_iter member;
    json_object_object_foreachC(source, member)
    {
        const char *suffix = strrchr(member.key, '_');
        json_object *content = dn_json_get(member.val, "content");
        json_object *token = content ? content : member.val;
        if (!json_object_is_type(token, json_type_string) ||
            !(any_name || (suffix && strcmp(suffix, "_token") == 0)))
            continue;
        if (json_object_object_add(set->special_tokens, member.key, token) != 0)
            return dn_fail_memory(error);
        json_object_get(token);
    }
    return DUNLIN_OK;
}

static dunlin_status add_tokens_of(dn_chat_template *set, json_object *file, dunlin_error *error)
{
    DN_TRY(add_special_tokens(set, file, false, error));
    return add_special_tokens(set, dn_json_get(file, "extra_special_tokens"), true, error);
}

static dunlin_status read_checkpoint(dn_chat_template *set, const char *folder, dunlin_error *error)
{
    json_object *config, *legacy = NULL;
    dunlin_status status = dn_json_load_optional(folder, "tokenizer_config.json", &config, error);
    /* transformers reads this older file only where the config does not list the added tokens. */
    if (status == DUNLIN_OK && !dn_json_get(config, "added_tokens_decoder"))
        status = dn_json_load_optional(folder, "special_tokens_map.json", &legacy, error);
    if (status == DUNLIN_OK)
        status = add_tokens_of(set, config, error);
    if (status == DUNLIN_OK)
        status = add_tokens_of(set, legacy, error);
    if (status == DUNLIN_OK && set->count == 0)
        status = add_checkpoint_templates(set, folder, config, error);
    json_object_put(config);
    json_object_put(legacy);
    return status;
}

static dunlin_status report(const dunlin_error *failure, dunlin_error *error)
{
    if (error)
        *error = *failure;
    return failure->status;
}

static dunlin_status load(dn_chat_template *set, const char *folder, const char *override,
                          dunlin_error *error)
{
    set->special_tokens = json_object_new_object();
    if (!set->special_tokens)
        return dn_fail_memory(error);
    if (override) {
        DN_TRY(add_template(set, "default", override, strlen(override), NULL, error));
        if (!set->templates[0].compiled)
            return report(&set->templates[0].failure, error);
    }
    if (read_checkpoint(set, folder, &set->failure) == DUNLIN_ERROR_MEMORY)
        return dn_fail_memory(error);
    return DUNLIN_OK;
}

dunlin_status dn_chat_template_load(const char *folder, const char *override,
                                    dn_chat_template **chat_template, dunlin_error *error)
{
    dn_chat_template *set = calloc(1, sizeof *set);
    dunlin_status status = set ? load(set, folder, override, error) : dn_fail_memory(error);
    if (status != DUNLIN_OK) {
        dn_chat_template_free(set);
        set = NULL;
    }
    *chat_template = set;
    return status;
}

void dn_chat_template_free(dn_chat_template *chat_template)
{
    if (!chat_template)
        return;
    for (size_t i = 0; i < chat_template->count; i++) {
        free(chat_template->templates[i].name);
        dn_jinja_free(chat_template->templates[i].compiled);
    }
    free(chat_template->templates);
    json_object_put(chat_template->special_tokens);
    dn_buffer_free(&chat_template->sources);
    free(chat_template);
}

const char *dn_chat_template_sources(const dn_chat_template *chat_template)
{
    return chat_template && chat_template->sources.data ? chat_template->sources.data : "";
}

/* Ends the prompt, which starts at `start`, where the final message's own text ends. */
static dunlin_status cut_at_end_mark(dn_buffer *prompt, size_t start, json_object *final_text,
                                     dunlin_error *error)
{
    size_t mark_length = strlen(DN_CHAT_END_MARK), length = prompt->length - start;
    const char *text = prompt->data + start, *mark = NULL;
    for (const char *at = text;
         (at = memmem(at, (size_t)(text + length - at), DN_CHAT_END_MARK, mark_length - 1)); at++)
        mark = at;
    dn_value message = dn_string(json_object_get_string(final_text),
                                 (size_t)json_object_get_string_len(final_text) - mark_length);
    message = dn_string_trim(message, SIDE_BOTH);
    if (!mark || !memmem(text, length, message.text, message.length)) {
        dn_buffer_truncate(prompt, start);
        return dn_fail_field(error, "continue_final_message",
                             "continue_final_message is set, but the chat template leaves out or "
                             "changes the final message");
    }
    dn_value kept = dn_string(text, (size_t)(mark - text));
    if (mark[mark_length - 1] != ' ')
        kept = dn_string_trim(kept, SIDE_RIGHT);
    dn_buffer_truncate(prompt, start + kept.length);
    return DUNLIN_OK;
}

static dunlin_status render_input(const dn_jinja_template *compiled, const dn_chat_input *input,
                                  dn_buffer *prompt, bool *has_gaps, dunlin_error *error)
{
    dn_chat_variables variables;
    DN_TRY(dn_chat_variables_build(input, &variables, error));
    *has_gaps = variables.has_gaps;
    size_t start = prompt->length, counted = variables.message_count;
    if (counted > MOST_MESSAGES_COUNTED)
        counted = MOST_MESSAGES_COUNTED;
    uint64_t max_steps = BASE_STEPS + (uint64_t)STEPS_PER_MESSAGE * counted;
    dunlin_status status = dn_jinja_render(compiled, variables.values, max_steps, prompt, error);
    if (status == DUNLIN_OK && variables.final_text)
        status = cut_at_end_mark(prompt, start, variables.final_text, error);
    json_object_put(variables.values);
    return status;
}

/* OpenAI's clients send null content beside tool calls, on which many templates fail. So a chat is
 * rendered as transformers sees it and, failing that, as vLLM tidies it. */
static dunlin_status render(const dn_chat_template *set, const dn_jinja_template *compiled,
                            json_object *chat, dn_buffer *prompt, dunlin_error *error)
{
    dn_chat_input input = {chat, set->special_tokens,
                           .keep_parts = dn_jinja_loops_over(compiled, "content")};
    dunlin_status status = render_input(compiled, &input, prompt, &input.fill_gaps, error);
    if (status == DUNLIN_ERROR_INVALID && input.fill_gaps)
        status = render_input(compiled, &input, prompt, &input.fill_gaps, error);
    return status;
}

static dunlin_status render_source(const dn_chat_template *set, json_object *source,
                                   json_object *chat, dn_buffer *prompt, dunlin_error *error)
{
    dn_jinja_template *compiled;
    DN_TRY(dn_jinja_compile(json_object_get_string(source),
                            (size_t)json_object_get_string_len(source), &compiled, error));
    dunlin_status status = render(set, compiled, chat, prompt, error);
    dn_jinja_free(compiled);
    return status;
}

static dunlin_status fail_without_template(const dn_chat_template *set, dunlin_error *error)
{
    if (set->count == 0)
        return dn_fail_field(error, "chat_template",
                             "this model has no chat template; give one (--chat-template), or "
                             "complete raw text");
    return dn_fail_field(error, "chat_template",
                         "this model has no default chat template; name one of its own, such as "
                         "\"%s\", in chat_template",
                         set->templates[0].name);
}

dunlin_status dn_chat_template_render(const dn_chat_template *chat_template, json_object *chat,
                                      dn_buffer *prompt, dunlin_error *error)
{
    dn_fields fields = {.object = chat, .error = error};
    const char *requested = dn_field_string(&fields, "chat_template", NULL);
    DN_TRY(fields.status);
    const named_template *chosen = requested ? find_template(chat_template, requested) : NULL;
    if (requested && !chosen)
        return render_source(chat_template, dn_json_get(chat, "chat_template"), chat, prompt,
                             error);
    if (chat_template->failure.status != DUNLIN_OK)
        return report(&chat_template->failure, error);
    if (!chosen && dn_json_get(chat, "tools"))
        chosen = find_template(chat_template, "tool_use");
    if (!chosen)
        chosen = find_template(chat_template, "default");
    if (!chosen)
        return fail_without_template(chat_template, error);
    if (!chosen->compiled)
        return report(&chosen->failure, error);
    return render(chat_template, chosen->compiled, chat, prompt, error);
}
