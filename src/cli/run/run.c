/* `dunlin run`: gathers the prompt, then gives one answer or starts a chat. */
#include "api/pooling/pooling.h"
#include "base/file.h"
#include "base/utf8.h"
#include "cli/commands.h"
#include "cli/objects.h"
#include "cli/run/answer.h"
#include "cli/run/images.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { MAX_PIPED_BYTES = 64 << 20 };

static dunlin_status append_piped_input(bool raw, dn_buffer *prompt, dunlin_error *error)
{
    if (isatty(STDIN_FILENO) || fcntl(STDIN_FILENO, F_GETFD) < 0)
        return DUNLIN_OK;
    dn_buffer piped = {0};
    dunlin_status status =
        dn_read_text_fd(STDIN_FILENO, "standard input", MAX_PIPED_BYTES, &piped, error);
    if (status == DUNLIN_OK && piped.length > 0) {
        dn_normalize_newlines(&piped);
        /* So that `echo TEXT |` asks the same as "TEXT". */
        size_t length = piped.length - (!raw && piped.data[piped.length - 1] == '\n');
        if (prompt->length > 0 && length > 0)
            dn_buffer_append_text(prompt, "\n\n");
        dn_buffer_append(prompt, piped.data, length);
    }
    dn_buffer_free(&piped);
    return status;
}

static dunlin_status gather_prompt(const dn_arguments *arguments, bool raw, dn_buffer *prompt,
                                   dunlin_error *error)
{
    if (arguments->prompt)
        dn_buffer_append_text(prompt, arguments->prompt);
    DN_TRY(append_piped_input(raw, prompt, error));
    if (prompt->failed)
        return dn_fail_memory(error);
    if (prompt->length == 0)
        return dn_fail_usage(error, "the prompt is empty: give PROMPT or pipe some text in");
    size_t valid = dn_utf8_valid_length(prompt->data, prompt->length);
    if (valid < prompt->length)
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "the prompt is not UTF-8 text (at byte %zu); convert it with iconv", valid);
    return DUNLIN_OK;
}

static dunlin_status gather_images(const dn_arguments *arguments, json_object *images,
                                   dunlin_error *error)
{
    json_object *paths = dn_json_get(arguments->command_options, "image");
    for (size_t i = 0; i < dn_json_length(paths); i++)
        DN_TRY(dn_attach_image(images, json_object_get_string(json_object_array_get_idx(paths, i)),
                               error));
    return DUNLIN_OK;
}

static dunlin_status answer_once(dunlin_model *model, const dn_arguments *arguments, bool raw,
                                 const dn_buffer *prompt, json_object *images, dunlin_error *error)
{
    dn_conversation conversation = {.model = model, .arguments = arguments, .images = images};
    dunlin_status status = raw ? dn_continue_text(&conversation, prompt, error)
                               : dn_take_turn(&conversation, prompt, error);
    dn_conversation_clear(&conversation);
    if (status != DUNLIN_OK && strcmp(error->field, "chat_template") == 0) {
        size_t used = strlen(error->message);
        snprintf(error->message + used, sizeof error->message - used, " (--raw needs no template)");
    }
    return status;
}

static dunlin_status read_schema(const dn_arguments *arguments, dunlin_error *error)
{
    static const char key[] = "structured_outputs";
    const char *path = dn_json_text(arguments->command_options, "json_schema");
    if (!path)
        return DUNLIN_OK;
    if (dn_json_get(arguments->sampling_options, key))
        return dn_fail_usage(error, "give either --json-schema or --structured-outputs");
    json_object *constraint;
    DN_TRY(dn_object_child(arguments->sampling_options, key, json_type_object, &constraint, error));
    dn_buffer text = {0};
    json_object *schema = NULL;
    dunlin_status status = dn_read_text(path, MAX_PIPED_BYTES, &text, error);
    if (status == DUNLIN_OK)
        status = dn_json_parse(text.data, text.length, path, &schema, error);
    dn_buffer_free(&text);
    DN_TRY(status);
    return dn_json_set(constraint, "json", schema, error);
}

static dunlin_status choose_adapter(const dn_arguments *arguments, dunlin_error *error)
{
    enum { GREATEST_RANK = 512 };
    json_object *path = dn_json_get(arguments->command_options, "adapter");
    json_object *options = arguments->model_options, *modules;
    if (!path)
        return DUNLIN_OK;
    DN_TRY(dn_object_child(options, "lora_modules", json_type_array, &modules, error));
    json_object *module = json_object_new_object();
    DN_TRY(dn_array_push(modules, module, error));
    DN_TRY(dn_json_set(module, "name", json_object_get(path), error));
    DN_TRY(dn_json_set(module, "path", json_object_get(path), error));
    DN_TRY(dn_json_set(options, "max_loras", json_object_new_int(1), error));
    if (!dn_json_get(options, "max_lora_rank"))
        DN_TRY(dn_json_set(options, "max_lora_rank", json_object_new_int(GREATEST_RANK), error));
    return dn_json_set(arguments->sampling_options, "lora_name", json_object_get(path), error);
}

dunlin_status dn_run_main(const dn_arguments *arguments, dunlin_error *error)
{
    bool raw = dn_option_on(arguments, "raw");
    bool chats = !raw && !arguments->prompt && isatty(STDIN_FILENO);
    if (raw && dn_json_get(arguments->command_options, "system"))
        return dn_fail_usage(error, "--system needs the chat template, which --raw skips");
    if (raw && dn_json_get(arguments->command_options, "image"))
        return dn_fail_usage(error, "--image needs the chat template, which --raw skips");

    DN_TRY(read_schema(arguments, error));
    DN_TRY(choose_adapter(arguments, error));
    dn_buffer prompt = {0};
    dunlin_model *model = NULL;
    json_object *images = json_object_new_array();
    dunlin_status status = images ? gather_images(arguments, images, error) : dn_fail_memory(error);
    if (status == DUNLIN_OK && !chats)
        status = gather_prompt(arguments, raw, &prompt, error);
    if (status == DUNLIN_OK)
        status = dn_open_model(arguments, &model, error);
    if (status == DUNLIN_OK)
        status = dn_require_generation(model, error);
    if (status == DUNLIN_OK && dn_json_length(images) && !dn_takes_images(model))
        status = dn_fail(error, DUNLIN_ERROR_INVALID,
                         "--image needs a model that takes images, and %s is loaded for text only",
                         arguments->model);
    if (status == DUNLIN_OK)
        status = chats ? dn_chat(model, arguments, images, error)
                       : answer_once(model, arguments, raw, &prompt, images, error);
    if (model)
        dunlin_close(model);
    json_object_put(images);
    dn_buffer_free(&prompt);
    return status;
}
