/* Reads a command line by the flag table. It goes on after a fault, so that one message has all. */
#include "api/options.h"
#include "cli/flags/config_file.h"
#include "cli/flags/use.h"
#include "cli/objects.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

typedef struct {
    unsigned command;
    char *const *words; /* those still to read */
    dn_arguments *arguments;
    json_object *given; /* has the key of each flag so far */
    dunlin_error *error;
} parser;

/* Negative numbers, and prompts such as "- a list", are not flags. */
static bool is_flag(const char *word)
{
    return word[0] == '-' && (word[1] == '-' || isalpha((unsigned char)word[1])) &&
           strcspn(word, " \n") >= strcspn(word, "=");
}

static char *take_value(parser *p)
{
    return *p->words && !is_flag(*p->words) ? *p->words++ : NULL;
}

static dunlin_status store_word(const parser *p, const dn_flag_use *use, char *text)
{
    DN_TRY(dn_store_flag(p->arguments, use, text, p->error));
    if (use->flag->secret)
        memset(text, '*', strlen(text));
    return DUNLIN_OK;
}

static dunlin_status read_flag(parser *p, char *word)
{
    dn_flag_use use;
    if (dn_identify_flag(p->command, word, &use, p->error) != DUNLIN_OK) {
        while (take_value(p))
            continue;
        return DUNLIN_ERROR_INVALID;
    }
    if (strcmp(use.key, "config") == 0 && dn_json_get(p->given, use.key) && take_value(p))
        return dn_fail_usage(p->error, "--config is given twice");
    DN_TRY(dn_json_set(p->given, use.key, json_object_new_boolean(true), p->error));
    if (use.flag->type == DN_FLAG_BOOL)
        return dn_store_flag(p->arguments, &use, NULL, p->error);
    if (use.value)
        return store_word(p, &use, word + (use.value - word));
    char *text = take_value(p);
    if (!text && !use.flag->optional)
        return dn_fail_usage(p->error, "%s needs a value", use.origin);
    for (; text; text = use.flag->arity == DN_LIST ? take_value(p) : NULL)
        DN_TRY(dn_defer_refusal(p->arguments, store_word(p, &use, text), p->error));
    return DUNLIN_OK;
}

static dunlin_status read_operand(const parser *p, const char *word)
{
    dn_arguments *arguments = p->arguments;
    if (!arguments->model && p->command != DN_FOR_CHECK)
        arguments->model = word;
    else if (!arguments->prompt && p->command & (DN_FOR_RUN | DN_FOR_CACHE))
        arguments->prompt = word;
    else
        return dn_fail_usage(p->error, "unexpected argument '%.80s'%s", word,
                             p->command == DN_FOR_RUN ? "; put the prompt in quotes" : "");
    return DUNLIN_OK;
}

static dunlin_status settle_model(const parser *p)
{
    dn_arguments *arguments = p->arguments;
    const char *flagged = dn_json_text(arguments->command_options, "model");
    if (flagged && arguments->model) {
        if (p->command != DN_FOR_RUN || arguments->prompt)
            return dn_fail_usage(p->error, "MODEL is given twice: '%s' and '%s'", flagged,
                                 arguments->model);
        arguments->prompt = arguments->model;
    }
    if (flagged)
        arguments->model = flagged;
    if (!arguments->model || *arguments->model == '\0')
        return dn_fail_usage(p->error, "MODEL is missing: give a folder or a hub id, before any "
                                       "flag that takes a list");
    return DUNLIN_OK;
}

static dunlin_status check_required(const parser *p)
{
    for (const dn_flag *flag = dn_flags(); flag->name; flag++) {
        char key[DN_MAX_FLAG_NAME];
        dn_copy_flag_name(key, flag->name, strlen(flag->name), '_');
        if (flag->required && (flag->commands & p->command) &&
            !dn_json_get(dn_flag_home(p->arguments, flag), key))
            return dn_fail_usage(p->error, "--%s is required", flag->name);
    }
    return DUNLIN_OK;
}

static dunlin_status read_words(parser *p)
{
    bool flags_ended = false;
    while (*p->words && !dn_option_on(p->arguments, "help")) {
        char *word = *p->words++;
        dunlin_status status = DUNLIN_OK;
        if (!flags_ended && strcmp(word, "--") == 0)
            flags_ended = true;
        else
            status = !flags_ended && is_flag(word) ? read_flag(p, word) : read_operand(p, word);
        DN_TRY(dn_defer_refusal(p->arguments, status, p->error));
    }
    return DUNLIN_OK;
}

static dunlin_status read_config(const parser *p)
{
    const char *path = dn_json_text(p->arguments->command_options, "config");
    if (!path)
        return DUNLIN_OK;
    if (p->arguments->model)
        DN_TRY(dn_json_set(p->given, "model", json_object_new_boolean(true), p->error));
    dunlin_status status = dn_read_config_file(p->command, path, p->given, p->arguments, p->error);
    return dn_defer_refusal(p->arguments, status, p->error);
}

static void judge_unhonoured(const parser *p)
{
    json_object_iter entry;
    json_object_object_foreachC(p->arguments->unhonoured, entry)
    {
        char word[DN_MAX_FLAG_NAME + 2];
        dn_flag_use use;
        snprintf(word, sizeof word, "--%s", entry.key);
        if (dn_identify_flag(p->command, word, &use, NULL) == DUNLIN_OK)
            dn_judge_setting(&p->arguments->verdicts, use.flag->verdict, use.origin, entry.val);
    }
}

/* What the library would refuse next. */
static dunlin_status add_faults_of_options(const parser *p)
{
    const char *text;
    dn_options options;
    DN_TRY(dn_object_text(p->arguments->model_options, &text, p->error));
    if (!(p->command & DN_WITHOUT_MODEL)) {
        if (dn_options_parse_quietly(text, &options, p->error) != DUNLIN_OK)
            dn_add_refusal(&p->arguments->verdicts, p->error->message);
        json_object_put(options.json);
    }
    return DUNLIN_OK;
}

static dunlin_status read_all(parser *p)
{
    const dn_buffer *refusals = &p->arguments->verdicts.refusals;
    DN_TRY(read_words(p));
    if (dn_option_on(p->arguments, "help"))
        return DUNLIN_OK;
    DN_TRY(read_config(p));
    /* After a fault, these may only have been taken for its values. */
    if (refusals->length == 0 && !(p->command & DN_WITHOUT_MODEL))
        DN_TRY(dn_defer_refusal(p->arguments, settle_model(p), p->error));
    if (refusals->length == 0)
        DN_TRY(dn_defer_refusal(p->arguments, check_required(p), p->error));
    judge_unhonoured(p);
    DN_TRY(dn_apply_environment(p->command, p->arguments, p->error));
    if (refusals->length > 0)
        DN_TRY(add_faults_of_options(p));
    if (refusals->failed)
        return dn_fail_memory(p->error);
    return refusals->length > 0 ? dn_fail_usage(p->error, "%s", refusals->data) : DUNLIN_OK;
}

dunlin_status dn_parse_arguments(unsigned command, char *const *words, dn_arguments *arguments,
                                 dunlin_error *error)
{
    *arguments = (dn_arguments){.model_options = json_object_new_object(),
                                .sampling_options = json_object_new_object(),
                                .command_options = json_object_new_object(),
                                .unhonoured = json_object_new_object()};
    parser p = {command, words, arguments, json_object_new_object(), error};
    bool is_ready = arguments->model_options && arguments->sampling_options &&
                    arguments->command_options && arguments->unhonoured && p.given;
    dunlin_status status = is_ready ? read_all(&p) : dn_fail_memory(error);
    json_object_put(p.given);
    return status;
}

dunlin_status dn_defer_refusal(dn_arguments *arguments, dunlin_status status,
                               const dunlin_error *error)
{
    if (status == DUNLIN_OK || status == DUNLIN_ERROR_MEMORY)
        return status;
    if (strcmp(error->field, DN_USAGE_FIELD) != 0 && arguments->verdicts.refusals.length == 0)
        return status;
    dn_add_refusal(&arguments->verdicts, error->message);
    return DUNLIN_OK;
}

void dn_arguments_free(dn_arguments *arguments)
{
    json_object_put(arguments->model_options);
    json_object_put(arguments->sampling_options);
    json_object_put(arguments->command_options);
    json_object_put(arguments->unhonoured);
    dn_buffer_free(&arguments->verdicts.refusals);
    *arguments = (dn_arguments){0};
}

bool dn_option_on(const dn_arguments *arguments, const char *key)
{
    return json_object_get_boolean(dn_json_get(arguments->command_options, key));
}

bool dn_option_off(const dn_arguments *arguments, const char *key)
{
    return dn_json_get(arguments->command_options, key) && !dn_option_on(arguments, key);
}

int64_t dn_option_integer(const dn_arguments *arguments, const char *key, int64_t fallback)
{
    json_object *value = dn_json_get(arguments->command_options, key);
    return value ? json_object_get_int64(value) : fallback;
}
