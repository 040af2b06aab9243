/* Matching a config's names, patterns and classes with modules. */
#include "quant/formats/format.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <fnmatch.h>
#include <stdlib.h>

enum { MAX_RULES = 1 << 18, MAX_MATCH_STEPS = 100000 };

struct dn_rule {
    dn_match match;
    bool is_hint;
    const char *text;
    size_t plain_length; /* of the text before its first wildcard */
    pcre2_code *regex;
    const dn_scheme *scheme;
};

static pcre2_code *compile(dn_fields *fields, const char *pattern)
{
    int cause;
    PCRE2_SIZE offset;
    pcre2_code *regex = pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED, PCRE2_ANCHORED,
                                      &cause, &offset, NULL);
    PCRE2_UCHAR message[128] = {0};
    if (!regex && pcre2_get_error_message(cause, message, sizeof message))
        dn_fields_fail(fields, "quantization_config", "cannot compile the pattern \"%.80s\": %s",
                       pattern, (const char *)message);
    return regex;
}

static void add(dn_quantization *quantization, dn_rule rule)
{
    dn_fields *fields = &quantization->fields;
    if (quantization->rule_count == MAX_RULES)
        dn_fields_fail(fields, "quantization_config", "it names more modules than the limit of %d",
                       MAX_RULES);
    if (fields->status != DUNLIN_OK)
        return;
    if (!dn_reserve(&quantization->rules, &quantization->rule_capacity,
                    quantization->rule_count + 1, sizeof rule)) {
        dn_fields_fail_memory(fields);
        return;
    }
    if (rule.match == DN_MATCH_REGEX)
        rule.regex = compile(fields, rule.text);
    if (rule.match == DN_MATCH_WILDCARDS || rule.match == DN_MATCH_START)
        rule.plain_length = strcspn(rule.text, "*?[");
    quantization->rules[quantization->rule_count++] = rule;
}

void dn_add_rule(dn_quantization *quantization, dn_match match, const char *text,
                 const dn_scheme *scheme)
{
    add(quantization, (dn_rule){match, false, text, .scheme = scheme});
}

void dn_add_hint(dn_quantization *quantization, dn_match match, const char *text)
{
    add(quantization, (dn_rule){match, true, text});
}

void dn_add_skip_list(dn_quantization *quantization, const char *key)
{
    json_object *list = dn_field_array(&quantization->fields, key);
    for (size_t i = 0; i < dn_json_length(list); i++) {
        const char *entry = dn_read_item(&quantization->fields, key, list, i);
        dn_add_rule(quantization, DN_MATCH_PATH, entry, NULL);
        /* Shell patterns also occur; one that starts with a star is no regex. */
        entry += strspn(entry, "*");
        bool is_pattern = strchr(entry, '*') != NULL;
        dn_add_hint(quantization, is_pattern ? DN_MATCH_REGEX : DN_MATCH_PARTS,
                    entry + (!is_pattern && *entry == '.'));
    }
}

void dn_add_default(dn_quantization *quantization, const dn_scheme *scheme, bool head)
{
    dn_add_hint(quantization, DN_MATCH_CLASS, "Embedding");
    if (!head)
        dn_add_hint(quantization, DN_MATCH_PATH, "lm_head");
    dn_add_rule(quantization, DN_MATCH_ALL, NULL, scheme);
}

void dn_rules_free(dn_quantization *quantization)
{
    for (size_t i = 0; i < quantization->rule_count; i++)
        pcre2_code_free(quantization->rules[i].regex);
    free(quantization->rules);
}

static bool has_parts(const char *path, const char *parts)
{
    size_t length = strlen(parts);
    for (const char *at = path; length && (at = strstr(at, parts)); at++)
        if ((at == path || at[-1] == '.') && (!at[length] || at[length] == '.'))
            return true;
    return false;
}

/* 1 or 0, or PCRE2's error if the match could not be finished. */
static int match_regex(const pcre2_code *regex, const char *path)
{
    pcre2_match_data *data = pcre2_match_data_create(1, NULL);
    pcre2_match_context *context = pcre2_match_context_create(NULL);
    int result = PCRE2_ERROR_NOMEMORY;
    if (data && context) {
        pcre2_set_match_limit(context, MAX_MATCH_STEPS);
        result = pcre2_match(regex, (PCRE2_SPTR)path, strlen(path), 0, 0, data, context);
    }
    pcre2_match_context_free(context);
    pcre2_match_data_free(data);
    return result >= 0 ? 1 : result == PCRE2_ERROR_NOMATCH ? 0 : result;
}

static int matches(const dn_rule *rule, const char *path, const char *class_name)
{
    switch (rule->match) {
    case DN_MATCH_PATH:
        return strcmp(path, rule->text) == 0;
    case DN_MATCH_START:
        return strncmp(path, rule->text, rule->plain_length) == 0 &&
               (!path[rule->plain_length] || path[rule->plain_length] == '.');
    case DN_MATCH_PARTS:
        return has_parts(path, rule->text);
    case DN_MATCH_REGEX:
        return match_regex(rule->regex, path);
    case DN_MATCH_WILDCARDS:
        /* Hundreds of these meet every expert, and most differ early. */
        return strncmp(path, rule->text, rule->plain_length) == 0 &&
               fnmatch(rule->text, path, FNM_NOESCAPE) == 0;
    case DN_MATCH_CLASS:
        return strcmp(class_name, rule->text) == 0;
    case DN_MATCH_ALL:
        break;
    }
    return 1;
}

dunlin_status dn_scheme_for(const dn_quantization *quantization, const dn_module_names *names,
                            bool known_quantised, const dn_scheme **scheme, dunlin_error *error)
{
    *scheme = NULL;
    for (size_t i = 0; i < quantization->rule_count; i++) {
        const dn_rule *rule = &quantization->rules[i];
        if (rule->is_hint && known_quantised)
            continue;
        int result = 0;
        for (size_t n = 0; !result && n < names->count; n++)
            result = matches(rule, names->paths[n], names->class_name);
        if (result == PCRE2_ERROR_NOMEMORY)
            return dn_fail_memory(error);
        if (result < 0)
            return dn_fail(error, DUNLIN_ERROR_INVALID,
                           "config.json: a pattern in quantization_config takes more than the "
                           "limit of %d steps to match with %s",
                           MAX_MATCH_STEPS, names->paths[0]);
        if (result) {
            *scheme = rule->scheme;
            break;
        }
    }
    return DUNLIN_OK;
}
