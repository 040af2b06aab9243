/* Finds a checkpoint's templates and special tokens, and chooses and runs one for a chat. */
#include "text/chat_template.h"

#include "base/file.h"
#include "checkpoint/gguf.h"
#include "text/chat/prompt.h"
#include "text/chat/read_chat.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct {
    char *name;
    dunlin_span source;          /* within the set's `sources` */
    dn_jinja_template *compiled; /* or NULL, for the reason in `failure` */
    dunlin_error failure;
} named_template;

struct dn_chat_template {
    named_template *templates;
    size_t count, capacity;
    dn_buffer sources;
    json_object *special_tokens;
    dn_content_format content_format;
    dunlin_error failure; /* why the checkpoint's files could not be read, if so */
};

void dn_chat_template_set_content_format(dn_chat_template *chat_template, dn_content_format format)
{
    chat_template->content_format = format;
}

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
    *added = (named_template){strdup(name),
                              .source = {set->sources.length, set->sources.length + length}};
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
    dunlin_status status = dn_load_settings(folder, "tokenizer_config.json", &config, error);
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

dunlin_status dn_read_chat_template(const char *given, dn_buffer *source, dunlin_error *error)
{
    if (strpbrk(given, "{}\n") && access(given, F_OK) != 0) {
        dn_buffer_append_text(source, given);
        return source->failed ? dn_fail_memory(error) : DUNLIN_OK;
    }
    DN_TRY(dn_read_text(given, DN_JINJA_MAX_SOURCE_BYTES, source, error));
    if (!strchr(source->data, '{'))
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "%s is not a chat template: it has no {{ or {%%", given);
    dn_normalize_newlines(source);
    return DUNLIN_OK;
}

static dunlin_status add_override(dn_chat_template *set, const char *override, dunlin_error *error)
{
    dn_buffer source = {0};
    dunlin_status status = dn_read_chat_template(override, &source, error);
    if (status == DUNLIN_OK)
        status =
            add_template(set, "default", dn_text_span_of(&source).data, source.length, NULL, error);
    dn_buffer_free(&source);
    DN_TRY(status);
    return set->templates[0].compiled ? DUNLIN_OK : report(&set->templates[0].failure, error);
}

static dunlin_status load(dn_chat_template *set, const char *folder, const char *override,
                          dunlin_error *error)
{
    set->special_tokens = json_object_new_object();
    if (!set->special_tokens)
        return dn_fail_memory(error);
    if (override)
        DN_TRY(add_override(set, override, error));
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

dunlin_status dn_chat_template_fall_back(dn_chat_template *chat_template, const char *source,
                                         dunlin_error *error)
{
    return source && chat_template->count == 0
               ? add_template(chat_template, "default", source, strlen(source), NULL, error)
               : DUNLIN_OK;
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

void dn_chat_template_describe(const dn_chat_template *chat_template, dn_buffer *out)
{
    json_object *texts = json_object_new_object();
    out->failed |= !texts;
    for (size_t i = 0; texts && i < chat_template->count; i++) {
        const named_template *each = &chat_template->templates[i];
        json_object *text =
            json_object_new_string_len(dn_chat_template_sources(chat_template) + each->source.start,
                                       (int)(each->source.end - each->source.start));
        out->failed |= dn_json_set(texts, each->name, text, NULL) != DUNLIN_OK;
    }
    dn_buffer_append_text(out, "\"chat_templates\":");
    dn_json_append(out, texts);
    dn_buffer_append_byte(out, ',');
    json_object_put(texts);
}

const char *dn_chat_template_sources(const dn_chat_template *chat_template)
{
    return chat_template && chat_template->sources.data ? chat_template->sources.data : "";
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

/* A chat on its way through a template. */
typedef struct {
    dn_buffer own_source; /* these two are for a template that the chat brings */
    dn_jinja_template *own;
    dn_chat chat;
    dn_jinja_output prompt;
} rendering;

static dunlin_status compile_own(json_object *chat, bool may_be_file, rendering *job,
                                 dunlin_error *error)
{
    json_object *given = dn_json_get(chat, "chat_template");
    const char *text = json_object_get_string(given);
    size_t length = (size_t)json_object_get_string_len(given);
    dn_text_span *source = &job->chat.template.text;
    *source = (dn_text_span){text, length};
    if (may_be_file && strlen(text) == length) {
        DN_TRY(dn_read_chat_template(text, &job->own_source, error));
        *source = dn_text_span_of(&job->own_source);
    }
    DN_TRY(dn_jinja_compile(source->data, source->length, &job->own, error));
    job->chat.template.compiled = job->own;
    return DUNLIN_OK;
}

static dunlin_status choose_template(const dn_chat_template *set, json_object *chat, rendering *job,
                                     dunlin_error *error)
{
    dn_fields fields = {.object = chat, .error = error};
    const char *requested = dn_field_string(&fields, "chat_template", NULL);
    bool may_be_file = dn_field_bool(&fields, "allow_template_file", false);
    job->chat.is_literal |= dn_field_bool(&fields, "literal", false);
    static const char *const formats[] = {DN_CONTENT_FORMAT_NAMES};
    dn_content_format format =
        dn_field_choice(&fields, "chat_template_content_format", 0, formats, DN_COUNT(formats));
    DN_TRY(fields.status);
    job->chat.template.special_tokens = set->special_tokens;
    job->chat.template.content_format = format == DN_CONTENT_AUTO ? set->content_format : format;
    const named_template *chosen = requested ? find_template(set, requested) : NULL;
    if (requested && !chosen)
        return compile_own(chat, may_be_file, job, error);
    if (set->failure.status != DUNLIN_OK)
        return report(&set->failure, error);
    json_object *tools = dn_json_get(chat, "tools");
    if (!chosen && tools && (job->chat.is_literal || dn_json_length(tools)))
        chosen = find_template(set, "tool_use");
    if (!chosen)
        chosen = find_template(set, "default");
    if (!chosen)
        return fail_without_template(set, error);
    if (!chosen->compiled)
        return report(&chosen->failure, error);
    job->chat.template.compiled = chosen->compiled;
    job->chat.template.text =
        dn_subspan(dn_text_span_of(&set->sources), chosen->source.start, chosen->source.end);
    return DUNLIN_OK;
}

static dunlin_status render(const dn_chat_template *set, json_object *chat, rendering *job,
                            dunlin_error *error)
{
    DN_TRY(choose_template(set, chat, job, error));
    DN_TRY(dn_chat_read(&job->chat, chat, error));
    return dn_chat_render(&job->chat, &job->prompt, error);
}

static void free_rendering(rendering *job)
{
    dn_jinja_output_free(&job->prompt);
    dn_chat_free(&job->chat);
    dn_jinja_free(job->own);
    dn_buffer_free(&job->own_source);
}

static dunlin_status append_text(const dn_chat_template *set, const dn_chat_sight *sight,
                                 json_object *chat, bool is_literal, dn_buffer *prompt,
                                 dunlin_error *error)
{
    rendering job = {.chat = {.sight = sight, .is_literal = is_literal}};
    dunlin_status status = render(set, chat, &job, error);
    if (status == DUNLIN_OK) {
        dn_buffer_append(prompt, job.prompt.text.data, job.prompt.text.length);
        status = prompt->failed ? dn_fail_memory(error) : DUNLIN_OK;
    }
    free_rendering(&job);
    return status;
}

dunlin_status dn_chat_template_render(const dn_chat_template *chat_template, json_object *chat,
                                      dn_buffer *prompt, dunlin_error *error)
{
    return append_text(chat_template, NULL, chat, true, prompt, error);
}

dunlin_status dn_chat_to_text(const dn_chat_template *chat_template, const dn_chat_sight *sight,
                              json_object *chat, dn_buffer *prompt, dunlin_error *error)
{
    return append_text(chat_template, sight, chat, false, prompt, error);
}

dunlin_status dn_chat_to_tokens(const dn_chat_template *chat_template,
                                const dn_tokenizer *tokenizer, const dn_chat_sight *sight,
                                json_object *chat, dunlin_prompt **prompt, dunlin_error *error)
{
    *prompt = NULL;
    dn_fields fields = {.object = chat, .error = error};
    bool add_special_tokens = dn_field_bool(&fields, "add_special_tokens", false);
    size_t most = (size_t)dn_field_integer(&fields, "max_text_bytes", INT64_MAX, 0, INT64_MAX);
    DN_TRY(fields.status);
    rendering job = {.chat.sight = sight};
    dunlin_status status = render(chat_template, chat, &job, error);
    if (status == DUNLIN_OK && job.prompt.text.length > most)
        status = dn_fail_field(error, "max_text_bytes",
                               "the prompt has %zu bytes, more than the %zu that can fit",
                               job.prompt.text.length, most);
    if (status == DUNLIN_OK && job.chat.image_count)
        status = dn_chat_expand_images(&job.chat, &job.prompt, error);
    if (status == DUNLIN_OK)
        status =
            dn_chat_encode(&job.chat, &job.prompt, tokenizer, add_special_tokens, prompt, error);
    free_rendering(&job);
    return status;
}
