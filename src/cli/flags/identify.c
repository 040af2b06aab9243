/* Finds the flag that a word names, with vLLM's habits: --flag=value, underscores for dashes, --no-
 * booleans, dotted JSON keys, and a server's flags cut short. */
#include "base/spelling.h"
#include "cli/flags/use.h"

#include <stdio.h>
#include <string.h>

static bool is_negated(const char *name)
{
    return strncmp(name, "no-", 3) == 0;
}

static bool is_candidate(const dn_flag *flag, unsigned commands, bool negated)
{
    return (flag->commands & commands) && (!negated || flag->type == DN_FLAG_BOOL);
}

static const dn_flag *find_flag(unsigned commands, const char *name, bool is_short, bool negated)
{
    for (const dn_flag *flag = dn_flags(); flag->name; flag++) {
        const char *spelling = is_short ? flag->short_name : flag->name;
        if (is_candidate(flag, commands, negated) &&
            ((spelling && strcmp(spelling, name) == 0) ||
             (!is_short && flag->alias && strcmp(flag->alias, name) == 0)))
            return flag;
    }
    return NULL;
}

/* NULL unless exactly one flag starts so. */
static const dn_flag *find_by_start(unsigned command, const char *start, bool negated)
{
    const dn_flag *found = NULL;
    for (const dn_flag *flag = dn_flags(); flag->name; flag++) {
        if (!is_candidate(flag, command, negated) || strncmp(flag->name, start, strlen(start)) != 0)
            continue;
        if (found)
            return NULL;
        found = flag;
    }
    return found;
}

static dunlin_status refuse_unknown(unsigned command, const char *name, bool is_short, bool negated,
                                    dunlin_error *error)
{
    char hint[2 * DN_MAX_FLAG_NAME] = "";
    const char *negation = negated ? "no-" : "";
    dn_suggestion suggestion = {.word = name};
    for (const dn_flag *flag = dn_flags(); flag->name; flag++)
        if (is_candidate(flag, command, negated))
            dn_suggestion_offer(&suggestion, flag->name);
    if (find_flag(~0U, name, is_short, negated))
        snprintf(hint, sizeof hint, "; it belongs to another subcommand");
    else if (suggestion.best)
        snprintf(hint, sizeof hint, "; did you mean --%s%s?", negation, suggestion.best);
    return dn_fail_usage(error, "unknown flag %s%s%s%s", is_short ? "-" : "--", negation, name,
                         hint);
}

dunlin_status dn_identify_flag(unsigned command, const char *word, dn_flag_use *use,
                               dunlin_error *error)
{
    bool is_short = word[1] != '-';
    const char *start = word + (is_short ? 1 : 2);
    /* vLLM's -O3 */
    const char *end = start + (is_short && *start == 'O' ? 1 : strcspn(start, ".="));
    const char *equals = *end == '.' ? end + strcspn(end, "=") : end;
    char written[DN_MAX_FLAG_NAME];
    dn_copy_flag_name(written, start, (size_t)(end - start), '-');
    bool negated = !is_short && is_negated(written);
    const char *name = written + (negated ? 3 : 0);

    const dn_flag *flag = find_flag(command, name, is_short, negated);
    if (!flag && !is_short && (command & DN_FOR_SERVERS) && !find_flag(~0U, name, false, negated))
        flag = find_by_start(command, name, negated);
    if (!flag)
        return refuse_unknown(command, name, is_short, negated, error);
    *use = (dn_flag_use){.flag = flag,
                         .negated = negated,
                         .path = *end == '.' ? end + 1 : NULL,
                         .path_length = *end == '.' ? (size_t)(equals - end - 1) : 0,
                         .value = *equals ? equals + (*equals == '=') : NULL};
    snprintf(use->origin, sizeof use->origin, "--%s%s", negated ? "no-" : "", flag->name);
    dn_copy_flag_name(use->key, flag->name, strlen(flag->name), '_');
    if (use->path && flag->type != DN_FLAG_JSON)
        return dn_fail_usage(error, "%s takes no dotted keys", use->origin);
    /* vLLM's --help=all */
    if (use->value && flag->type == DN_FLAG_BOOL && strcmp(flag->name, "help") != 0)
        return dn_fail_usage(error, "%s takes no value; --no-%s turns it off", use->origin,
                             flag->name);
    return DUNLIN_OK;
}
