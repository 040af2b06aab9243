#include "text/tokenizer/characters/pattern.h"

#include "base/spare_time.h"

#include "text/tokenizer/characters/oniguruma.h"

/* Only the pages that a match touches are ever committed. */
enum { SMALL_STACK_BYTES = 1 << 15, LARGE_STACK_BYTES = 1 << 29 };

static dunlin_status fail_pcre2(dunlin_error *error, const char *what, int cause)
{
    PCRE2_UCHAR message[128] = {0};
    pcre2_get_error_message(cause, message, sizeof message);
    return dn_fail(error, DUNLIN_ERROR_INVALID, "%s: %s", what, (const char *)message);
}

static dunlin_status compile_pcre2(dn_text_span source, dn_compiled_regex *regex,
                                   dunlin_error *error)
{
    pcre2_compile_context *context = pcre2_compile_context_create(NULL);
    if (!context)
        return dn_fail_memory(error);
    pcre2_set_newline(context, PCRE2_NEWLINE_LF);
    int cause;
    PCRE2_SIZE offset;
    regex->code = pcre2_compile((PCRE2_SPTR)source.data, source.length, PCRE2_UTF | PCRE2_MULTILINE,
                                &cause, &offset, context);
    pcre2_compile_context_free(context);
    if (!regex->code)
        return fail_pcre2(error, "cannot compile the pattern", cause);
    /* Where executable memory is forbidden, the interpreter takes over. */
    regex->is_native = pcre2_jit_compile(regex->code, PCRE2_JIT_COMPLETE) == 0;
    return DUNLIN_OK;
}

static void compile(dn_fields *fields, dn_text_span oniguruma, bool recent,
                    dn_compiled_regex *regex)
{
    dn_buffer source = {0};
    if (fields->status == DUNLIN_OK)
        fields->status = dn_translate_oniguruma(oniguruma, recent, &source, fields->error);
    if (fields->status == DUNLIN_OK)
        fields->status = compile_pcre2(dn_text_span_of(&source), regex, fields->error);
    dn_buffer_free(&source);
}

void dn_pattern_compile(dn_fields *fields, dn_text_span oniguruma, dn_pattern *pattern)
{
    compile(fields, oniguruma, false, &pattern->regex);
    compile(fields, oniguruma, true, &pattern->recent_regex);
}

void dn_pattern_read(dn_fields *fields, dn_pattern *pattern)
{
    json_object *member = dn_json_get(fields->object, "pattern");
    json_object *regex = dn_json_get(member, "Regex"), *string = dn_json_get(member, "String");
    if (!regex && !string) {
        dn_fields_reject(fields, "pattern", "a String or a Regex", member);
        return;
    }
    dn_text_span text = dn_value_span(fields, "pattern", regex ? regex : string);
    if (regex || text.length == 0)
        dn_pattern_compile(fields, text, pattern);
    else
        pattern->literal = text;
}

void dn_pattern_free(dn_pattern *pattern)
{
    pcre2_code_free(pattern->regex.code);
    pcre2_code_free(pattern->recent_regex.code);
}

void dn_matcher_free(dn_matcher *matcher)
{
    pcre2_match_data_free(matcher->match);
    pcre2_match_context_free(matcher->context);
    pcre2_jit_stack_free(matcher->large_stack);
}

dn_search dn_search_start(const dn_pattern *pattern, dn_matcher *matcher, dn_text_span text)
{
    dn_search search = {.pattern = pattern, .matcher = matcher, .text = text};
    if (pattern->regex.code)
        search.regex = dn_has_recent_character(text) ? &pattern->recent_regex : &pattern->regex;
    return search;
}

static int run_regex(const dn_search *search, size_t from)
{
    /* Room for several passes over a text of any length, but not for runaway backtracking. */
    size_t limit = 10000000 + 32 * search->text.length;
    dn_matcher *matcher = search->matcher;
    pcre2_set_match_limit(matcher->context, limit < UINT32_MAX ? (uint32_t)limit : UINT32_MAX);
    return (search->regex->is_native ? pcre2_jit_match : pcre2_match)(
        search->regex->code, (PCRE2_SPTR)search->text.data, search->text.length, from,
        PCRE2_NO_UTF_CHECK, matcher->match, matcher->context);
}

static dunlin_status find_regex(dn_search *search, size_t from, dunlin_error *error)
{
    dn_matcher *matcher = search->matcher;
    if (!matcher->match && !(matcher->match = pcre2_match_data_create(1, NULL)))
        return dn_fail_memory(error);
    if (!matcher->context && !(matcher->context = pcre2_match_context_create(NULL)))
        return dn_fail_memory(error);
    int result = run_regex(search, from);
    if (result == PCRE2_ERROR_JIT_STACKLIMIT && !matcher->large_stack) {
        matcher->large_stack = pcre2_jit_stack_create(SMALL_STACK_BYTES, LARGE_STACK_BYTES, NULL);
        if (!matcher->large_stack)
            return dn_fail_memory(error);
        pcre2_jit_stack_assign(matcher->context, NULL, matcher->large_stack);
        result = run_regex(search, from);
    }
    search->found = result >= 0;
    if (search->found) {
        const PCRE2_SIZE *offsets = pcre2_get_ovector_pointer(matcher->match);
        search->start = offsets[0];
        search->end = offsets[1];
    } else if (result != PCRE2_ERROR_NOMATCH) {
        return fail_pcre2(error, "a pattern in tokenizer.json cannot handle this text", result);
    }
    return DUNLIN_OK;
}

static dunlin_status next_regex(dn_search *search, dunlin_error *error)
{
    bool follows_match = search->found;
    size_t from = search->end;
    DN_TRY(find_regex(search, from, error));
    if (!search->found || !follows_match || search->end > from)
        return DUNLIN_OK;
    /* An empty match right after another match does not count. */
    search->found = false;
    if (from == search->text.length)
        return DUNLIN_OK;
    dn_next_character(search->text, &from);
    return find_regex(search, from, error);
}

static void next_literal(dn_search *search)
{
    dn_text_span rest = dn_subspan(search->text, search->end, search->text.length);
    dn_text_span literal = search->pattern->literal;
    const char *found = memmem(rest.data, rest.length, literal.data, literal.length);
    search->found = found != NULL;
    if (found) {
        search->start = (size_t)(found - search->text.data);
        search->end = search->start + literal.length;
    }
}

static void next_character(dn_search *search)
{
    search->found = false;
    while (!search->found && search->end < search->text.length) {
        search->start = search->end;
        dn_give_way_at(search->start);
        int32_t code = dn_next_character(search->text, &search->end);
        search->found = search->pattern->character_test(code);
    }
}

dunlin_status dn_search_next(dn_search *search, dunlin_error *error)
{
    if (search->regex)
        return next_regex(search, error);
    if (search->pattern->character_test)
        next_character(search);
    else
        next_literal(search);
    return DUNLIN_OK;
}
