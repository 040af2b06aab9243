/* Reads a command line by the flag table, with vLLM's habits: --flag=value, underscores for dashes,
 * --no- booleans and dotted JSON keys. */
#include "base/buffer.h"
#include "base/log.h"
#include "base/spelling.h"
#include "cli/flags/flags.h"
#include "cli/objects.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_NAME = 64 };

typedef struct {
    unsigned command;
    char *const *words; /* those still to read */
    dn_arguments *arguments;
    dunlin_error *error;
} parser;

/* One flag as it was written. */
typedef struct {
    const dn_flag *flag;
    char origin[MAX_NAME + 2]; /* "--name" */
    char key[MAX_NAME];        /* "name", with underscores */
    bool negated;
    const char *path; /* the dotted keys after the name, or NULL */
    size_t path_length;
    const char *value; /* what follows "=", or NULL */
} flag_use;

/* Negative numbers, and prompts such as "- a list", are not flags. */
static bool is_flag(const char *word)
{
    return word[0] == '-' && (word[1] == '-' || isalpha((unsigned char)word[1])) &&
           strcspn(word, " \n") >= strcspn(word, "=");
}

static void copy_name(char to[MAX_NAME], const char *from, size_t length, char joiner)
{
    snprintf(to, MAX_NAME, "%.*s", (int)length, from);
    for (char *letter = to; *letter; letter++)
        if (*letter == '-' || *letter == '_')
            *letter = joiner;
}

static const dn_flag *find_flag(unsigned commands, const char *name, bool is_short)
{
    bool negated = !is_short && strncmp(name, "no-", 3) == 0;
    for (const dn_flag *flag = dn_flags(); flag->name; flag++) {
        const char *spelling = is_short ? flag->short_name : flag->name;
        if (!(flag->commands & commands) || !spelling)
            continue;
        if (negated ? flag->type == DN_FLAG_BOOL && strcmp(spelling, name + 3) == 0
                    : strcmp(spelling, name) == 0)
            return flag;
    }
    return NULL;
}

static const char *closest_flag(unsigned command, const char *name, bool negated)
{
    dn_suggestion suggestion = {.word = name};
    for (const dn_flag *flag = dn_flags(); flag->name; flag++)
        if ((flag->commands & command) && (!negated || flag->type == DN_FLAG_BOOL))
            dn_suggestion_offer(&suggestion, flag->name);
    return suggestion.best;
}

static void explain_unknown(const parser *p, const char *name, bool is_short)
{
    char hint[2 * MAX_NAME] = "";
    const char *negation = strncmp(name, "no-", 3) == 0 ? "no-" : "";
    const char *closest = closest_flag(p->command, name + strlen(negation), *negation != '\0');
    if (find_flag(~0U, name, is_short))
        snprintf(hint, sizeof hint, "; it belongs to another subcommand");
    else if (closest)
        snprintf(hint, sizeof hint, "; did you mean --%s%s?", negation, closest);
    dn_error_set(p->error, DUNLIN_ERROR_INVALID, DN_USAGE_FIELD, "unknown flag %s%s%s",
                 is_short ? "-" : "--", name, hint);
}

static dunlin_status identify(const parser *p, const char *word, flag_use *use)
{
    bool is_short = word[1] != '-';
    const char *start = word + (is_short ? 1 : 2);
    const char *end = start + strcspn(start, ".=");
    const char *equals = end + strcspn(end, "=");
    char name[MAX_NAME];
    copy_name(name, start, (size_t)(end - start), '-');

    const dn_flag *flag = find_flag(p->command, name, is_short);
    if (!flag) {
        explain_unknown(p, name, is_short);
        return DUNLIN_ERROR_INVALID;
    }
    *use = (flag_use){.flag = flag,
                      .negated = !is_short && strcmp(name, flag->name) != 0,
                      .path = *end == '.' ? end + 1 : NULL,
                      .path_length = *end == '.' ? (size_t)(equals - end - 1) : 0,
                      .value = *equals ? equals + 1 : NULL};
    snprintf(use->origin, sizeof use->origin, "--%s", is_short ? flag->name : name);
    copy_name(use->key, flag->name, strlen(flag->name), '_');
    if (use->path && flag->type != DN_FLAG_JSON)
        return dn_fail_usage(p->error, "%s takes no dotted keys", use->origin);
    if (use->value && flag->type == DN_FLAG_BOOL)
        return dn_fail_usage(p->error, "%s takes no value; --no-%s turns it off", use->origin,
                             flag->name);
    return DUNLIN_OK;
}

static const char *take_value(parser *p)
{
    return *p->words && !is_flag(*p->words) ? *p->words++ : NULL;
}

static dunlin_status set_json_or_text(json_object *object, const char *key, const char *text,
                                      dunlin_error *error)
{
    json_object *value;
    dunlin_status status =
        dn_json_read(&(dn_json_reader){0}, text, strlen(text), key, &value, NULL);
    if (status == DUNLIN_ERROR_MEMORY)
        return dn_fail_memory(error);
    if (status != DUNLIN_OK)
        return dn_json_set(object, key, json_object_new_string(text), error);
    if (value)
        return dn_json_set(object, key, value, error);
    return json_object_object_add(object, key, NULL) == 0 ? DUNLIN_OK : dn_fail_memory(error);
}

static dunlin_status store_dotted(const parser *p, const flag_use *use, json_object *object)
{
    char *path = dn_format("%s.%.*s", use->key, (int)use->path_length, use->path);
    if (!path)
        return dn_fail_memory(p->error);
    dunlin_status status = DUNLIN_OK;
    char *rest = path;
    for (size_t depth = 0; rest && status == DUNLIN_OK; depth++) {
        const char *key = strsep(&rest, ".");
        if (*key == '\0' || depth == DN_JSON_MAX_DEPTH)
            status = dn_fail_usage(p->error, "%s needs 1 to %d dotted keys, none of them empty",
                                   use->origin, DN_JSON_MAX_DEPTH - 1);
        else if (rest)
            status = dn_object_child(object, key, json_type_object, &object, p->error);
        else
            status = set_json_or_text(object, key, use->value, p->error);
    }
    free(path);
    return status;
}

static dunlin_status push_item(const parser *p, const flag_use *use, json_object *list,
                               const char *text)
{
    if (!text || *text == '\0')
        return dn_fail_usage(p->error, "%s cannot be empty", use->origin);
    json_object *value;
    DN_TRY(dn_parse_value(use->flag, use->origin, text, &value, p->error));
    return dn_array_push(list, value, p->error);
}

static dunlin_status push_item_or_json_list(const parser *p, const flag_use *use, json_object *list,
                                            const char *text)
{
    json_object *items = NULL;
    if (text[0] == '[' && dn_json_read(&(dn_json_reader){0}, text, strlen(text), use->origin,
                                       &items, NULL) == DUNLIN_ERROR_MEMORY)
        return dn_fail_memory(p->error);
    if (!items)
        return push_item(p, use, list, text);
    dunlin_status status = DUNLIN_OK;
    size_t count = dn_json_length(items);
    for (size_t i = 0; i < count && status == DUNLIN_OK; i++)
        status =
            push_item(p, use, list, json_object_get_string(json_object_array_get_idx(items, i)));
    json_object_put(items);
    return status;
}

static dunlin_status store_list(parser *p, const flag_use *use, json_object *object, bool greedy)
{
    json_object *list;
    DN_TRY(dn_object_child(object, use->key, json_type_array, &list, p->error));
    if (use->flag->arity == DN_REPEATED)
        return push_item(p, use, list, use->value);
    for (const char *text = use->value; text; text = greedy ? take_value(p) : NULL)
        DN_TRY(push_item_or_json_list(p, use, list, text));
    return DUNLIN_OK;
}

static dunlin_status store_one(const parser *p, const flag_use *use, json_object *object)
{
    if (use->flag->type == DN_FLAG_BOOL)
        return dn_json_set(object, use->key, json_object_new_boolean(!use->negated), p->error);
    json_object *value;
    DN_TRY(dn_parse_value(use->flag, use->origin, use->value, &value, p->error));
    if (value)
        return dn_json_set(object, use->key, value, p->error);
    json_object_object_del(object, use->key);
    return DUNLIN_OK;
}

static dunlin_status refuse_unless_off(const parser *p, const flag_use *use)
{
    const dn_flag *flag = use->flag;
    if (use->negated || (flag->choices && dn_among(flag->choices, use->value)))
        return DUNLIN_OK;
    if (flag->choices)
        return dn_fail_usage(p->error, "%s %s: Dunlin does not support %s yet; only %s is accepted",
                             use->origin, use->value, flag->help, flag->choices);
    return dn_fail_usage(p->error, "%s: Dunlin does not support %s yet", use->origin, flag->help);
}

static json_object *target_of(const dn_arguments *arguments, const dn_flag *flag)
{
    return flag->target == DN_TO_MODEL      ? arguments->model_options
           : flag->target == DN_TO_SAMPLING ? arguments->sampling_options
                                            : arguments->command_options;
}

static void wipe(char *text)
{
    memset(text, '*', strlen(text));
}

static dunlin_status read_flag(parser *p, char *word)
{
    char *const *following = p->words;
    flag_use use;
    DN_TRY(identify(p, word, &use));
    const dn_flag *flag = use.flag;
    bool value_follows = flag->type != DN_FLAG_BOOL && !use.value;
    if (value_follows)
        use.value = take_value(p);
    if (value_follows && !use.value)
        return dn_fail_usage(p->error, "%s needs a value", use.origin);

    if (flag->target == DN_NOT_BUILT)
        return refuse_unless_off(p, &use);
    if (flag->target == DN_IGNORED) {
        dn_log(DUNLIN_LOG_INFO, "%s has no effect: %s", use.origin, flag->help);
        return DUNLIN_OK;
    }
    json_object *object = target_of(p->arguments, flag);
    if (use.path)
        return store_dotted(p, &use, object);
    DN_TRY(flag->arity == DN_ONE ? store_one(p, &use, object)
                                 : store_list(p, &use, object, value_follows));
    if (flag->secret && !value_follows)
        wipe(word + (use.value - word));
    for (; flag->secret && following < p->words; following++)
        wipe(*following);
    return DUNLIN_OK;
}

static dunlin_status read_operand(const parser *p, const char *word)
{
    dn_arguments *arguments = p->arguments;
    if (!arguments->model && p->command != DN_FOR_CHECK)
        arguments->model = word;
    else if (!arguments->prompt && p->command == DN_FOR_RUN)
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
        char key[MAX_NAME];
        copy_name(key, flag->name, strlen(flag->name), '_');
        if (flag->required && (flag->commands & p->command) &&
            !dn_json_get(target_of(p->arguments, flag), key))
            return dn_fail_usage(p->error, "--%s is required", flag->name);
    }
    return DUNLIN_OK;
}

dunlin_status dn_parse_arguments(unsigned command, char *const *words, dn_arguments *arguments,
                                 dunlin_error *error)
{
    *arguments = (dn_arguments){.model_options = json_object_new_object(),
                                .sampling_options = json_object_new_object(),
                                .command_options = json_object_new_object()};
    if (!arguments->model_options || !arguments->sampling_options || !arguments->command_options)
        return dn_fail_memory(error);

    parser p = {command, words, arguments, error};
    bool flags_ended = false;
    while (*p.words) {
        char *word = *p.words++;
        if (!flags_ended && strcmp(word, "--") == 0)
            flags_ended = true;
        else
            DN_TRY(!flags_ended && is_flag(word) ? read_flag(&p, word) : read_operand(&p, word));
        if (dn_option_on(arguments, "help"))
            return DUNLIN_OK;
    }
    if (command != DN_FOR_CHECK)
        DN_TRY(settle_model(&p));
    return check_required(&p);
}

void dn_arguments_free(dn_arguments *arguments)
{
    json_object_put(arguments->model_options);
    json_object_put(arguments->sampling_options);
    json_object_put(arguments->command_options);
    *arguments = (dn_arguments){0};
}

bool dn_option_on(const dn_arguments *arguments, const char *key)
{
    return json_object_get_boolean(dn_json_get(arguments->command_options, key));
}

int64_t dn_option_integer(const dn_arguments *arguments, const char *key, int64_t fallback)
{
    json_object *value = dn_json_get(arguments->command_options, key);
    return value ? json_object_get_int64(value) : fallback;
}
