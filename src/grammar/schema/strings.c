/* Lengths, patterns, formats, and the strings of an enum. */
#include "grammar/notation/notation.h"
#include "grammar/schema/compiler.h"

#define LEAP_YEAR "(\\d\\d(0[48]|[2468][048]|[13579][26])|(0[48]|[2468][048]|[13579][26])00)"
#define DATE                                                                                       \
    "(([1-9]\\d{3}|0[1-9]\\d\\d|00[1-9]\\d|000[1-9])-((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|"       \
    "(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|" LEAP_YEAR "-02-29)"
#define HOUR "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME HOUR ":[0-5]\\d(\\.\\d{1,9})?(Z|[+-]" HOUR ")"
#define SPAN_OF_TIME "T(\\d+H(\\d+M)?(\\d+S)?|\\d+M(\\d+S)?|\\d+S)"
#define LABEL "[A-Za-z0-9]+(-+[A-Za-z0-9]+)*"
#define WORD "[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]+"
#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define HEX "[0-9a-fA-F]"
#define GROUP HEX "{1,4}"
#define GROUPS(n) "(" GROUP "(:" GROUP "){0," #n "})?"
#define GAP(before, after) "|" GROUPS(before) "::" GROUPS(after)
#define URI_TEXT(more) "([A-Za-z0-9._~!$&'()*+,;=" more "-]|%" HEX HEX ")"
#define AUTHORITY "//(" URI_TEXT(":") "*@)?" URI_TEXT("") "*(:\\d*)?(/" URI_TEXT(":@/") "*)?"
#define URI_PATH(first) "/?(" URI_TEXT(first) "+(/" URI_TEXT(":@/") "*)?)?"
#define URI_END "(\\?" URI_TEXT(":@/?") "*)?(#" URI_TEXT(":@/?") "*)?"
#define URI "[A-Za-z][A-Za-z0-9+.-]*:(" AUTHORITY "|" URI_PATH(":@") ")" URI_END
#define UUID HEX "{8}-" HEX "{4}-" HEX "{4}-" HEX "{4}-" HEX "{12}"
#define UUID_OF(version) HEX "{8}-" HEX "{4}-" #version HEX "{3}-[89abAB]" HEX "{3}-" HEX "{12}"
#define IPV4 OCTET "(\\." OCTET "){3}"
#define IPV6                                                                                       \
    "(" GROUP ":){7}" GROUP "|::" GROUPS(6) GAP(0, 5) GAP(1, 4) GAP(2, 3) GAP(3, 2) GAP(4, 1)      \
        GAP(5, 0) "|" GROUPS(6) "::"
#define BASE64 "[A-Za-z0-9+/]"

/* The standard's formats, and then Pydantic's. Any other is an annotation. NULL: refused. */
static const struct {
    const char *name, *pattern;
} FORMATS[] = {
    {"date", DATE},
    {"time", TIME},
    {"date-time", DATE "T" TIME},
    {"duration",
     "P(\\d+W|(\\d+Y(\\d+M)?(\\d+D)?|\\d+M(\\d+D)?|\\d+D)(" SPAN_OF_TIME ")?|" SPAN_OF_TIME ")"},
    {"email", WORD "(\\." WORD ")*@" LABEL "(\\." LABEL ")+"},
    {"hostname", LABEL "(\\." LABEL ")*"},
    {"ipv4", IPV4},
    {"ipv6", IPV6},
    {"uuid", UUID},
    {"uri", URI},
    {"uri-reference", URI "|(" AUTHORITY "|" URI_PATH("@") ")" URI_END},
    {"json-pointer", "(/([^~/]|~[01])*)*"},
    {"regex"},
    {"iri"},
    {"iri-reference"},
    {"idn-email"},
    {"idn-hostname"},
    {"uri-template"},
    {"relative-json-pointer"},
    {"uuid1", UUID_OF(1)},
    {"uuid3", UUID_OF(3)},
    {"uuid4", UUID_OF(4)},
    {"uuid5", UUID_OF(5)},
    {"uuid6", UUID_OF(6)},
    {"uuid7", UUID_OF(7)},
    {"uuid8", UUID_OF(8)},
    {"ipvanyaddress", IPV4 "|" IPV6},
    {"base64", "(" BASE64 "{4})*(" BASE64 "{2}==|" BASE64 "{3}=)?"},
};

/* Each is compiled once, however many names or branches it is tried on. */
static dn_expr compile_pattern(dn_compiler *compiler, const char *pattern, size_t length,
                               bool anywhere)
{
    uint64_t address = (uintptr_t)pattern;
    uint32_t key[] = {(uint32_t)address, (uint32_t)(address >> 32)};
    uint32_t number = dn_table_number(&compiler->patterns, key, DN_COUNT(key));
    if (number < compiler->pattern_exprs.count)
        return compiler->pattern_exprs.words[number];
    dn_expr strings = dn_regex(compiler->graph, pattern, length, anywhere);
    return number != DN_TABLE_FULL && dn_words_push(&compiler->pattern_exprs, strings)
               ? strings
               : dn_graph_fail_memory(compiler->graph);
}

dn_expr dn_keyword_pattern(dn_compiler *compiler, json_object *schema, const char *keyword,
                           const char *pattern, size_t length)
{
    if (!dn_graph_ok(compiler->graph))
        return DN_NOTHING;
    dn_expr strings = compile_pattern(compiler, pattern, length, true);
    dn_blame_keyword(compiler, schema, keyword);
    return strings;
}

static dn_expr narrow(dn_compiler *compiler, dn_expr strings, dn_expr rule, json_object *schema,
                      const char *keyword)
{
    if (!dn_graph_ok(compiler->graph))
        return DN_NOTHING;
    dn_expr both = dn_both(compiler->graph, rule, strings);
    dn_blame_keyword(compiler, schema, keyword);
    return both;
}

static dn_expr narrow_by_format(dn_compiler *compiler, dn_expr strings, json_object *schema)
{
    const char *name =
        json_object_get_string(dn_keyword(compiler, schema, "format", json_type_string));
    for (size_t i = 0; name && i < DN_COUNT(FORMATS); i++) {
        const char *pattern = FORMATS[i].pattern;
        if (strcmp(name, FORMATS[i].name) != 0)
            continue;
        if (!pattern)
            return dn_refuse_keyword(compiler, schema, "format", "this one is not supported");
        return narrow(compiler, strings, compile_pattern(compiler, pattern, strlen(pattern), false),
                      schema, "format");
    }
    return strings;
}

static dn_expr narrow_by_list(dn_compiler *compiler, dn_expr strings, json_object *schema,
                              const char *keyword)
{
    json_object *values;
    if (!json_object_object_get_ex(schema, keyword, &values))
        return strings;
    bool is_list = strcmp(keyword, "enum") == 0 && json_object_is_type(values, json_type_array);
    dn_expr any = DN_NOTHING;
    for (size_t i = 0; i < (is_list ? json_object_array_length(values) : 1); i++) {
        json_object *value = is_list ? json_object_array_get_idx(values, i) : values;
        if (json_object_is_type(value, json_type_string))
            any = dn_either(compiler->graph, any,
                            dn_spell_text(compiler->graph, json_object_get_string(value),
                                          (size_t)json_object_get_string_len(value),
                                          DN_AS_CHARACTERS));
    }
    return narrow(compiler, strings, any, schema, keyword);
}

static dn_expr narrow_by_content(dn_compiler *compiler, const dn_conjunction *all, dn_expr strings)
{
    for (size_t i = 0; i < all->count; i++) {
        json_object *schema = all->schemas[i];
        strings = narrow_by_list(compiler, narrow_by_list(compiler, strings, schema, "const"),
                                 schema, "enum");
        strings = narrow_by_format(compiler, strings, schema);
        json_object *pattern = dn_keyword(compiler, schema, "pattern", json_type_string);
        if (pattern)
            strings = narrow(compiler, strings,
                             dn_keyword_pattern(compiler, schema, "pattern",
                                                json_object_get_string(pattern),
                                                (size_t)json_object_get_string_len(pattern)),
                             schema, "pattern");
    }
    return strings;
}

static dn_expr narrow_by_least_length(dn_compiler *compiler, const dn_conjunction *all,
                                      dn_expr strings)
{
    uint32_t least, most;
    dn_read_counts(compiler, all, "minLength", "maxLength", &least, &most);
    if (least == 0)
        return strings;
    return narrow(compiler, strings, dn_any_characters(compiler->graph, least, DN_UNBOUNDED),
                  all->schemas[0], "minLength");
}

uint32_t dn_longest_string(dn_compiler *compiler, const dn_conjunction *all)
{
    uint32_t least, most;
    dn_read_counts(compiler, all, "minLength", "maxLength", &least, &most);
    return most;
}

dn_expr dn_allowed_strings(dn_compiler *compiler, const dn_conjunction *all, dn_expr strings)
{
    return narrow_by_least_length(compiler, all, narrow_by_content(compiler, all, strings));
}

/* An automaton for a long list would be large, and alone it needs none. */
static bool is_only_a_list(const dn_conjunction *all)
{
    static const char *const keywords[] = {"const",   "enum",      "format",
                                           "pattern", "minLength", "maxLength"};
    size_t found = 0;
    for (size_t i = 0; i < all->count; i++)
        for (size_t k = 0; k < DN_COUNT(keywords); k++)
            found += json_object_object_get_ex(all->schemas[i], keywords[k], NULL) != 0;
    return found == 1 && dn_lists_values(all);
}

static dn_expr spell_list(dn_compiler *compiler, const dn_conjunction *all)
{
    dn_expr any = DN_NOTHING;
    json_object *value;
    for (size_t i = 0; dn_listed_value(all, i, &value); i++)
        if (json_object_is_type(value, json_type_string))
            any = dn_either(compiler->graph, any,
                            dn_spell_text(compiler->graph, json_object_get_string(value),
                                          (size_t)json_object_get_string_len(value), DN_AS_JSON));
    return any;
}

dn_expr dn_compile_string(dn_compiler *compiler, const dn_conjunction *all)
{
    dn_graph *graph = compiler->graph;
    if (is_only_a_list(all))
        return dn_quoted(compiler, spell_list(compiler, all));
    dn_expr anything = dn_any_characters(graph, 0, DN_UNBOUNDED);
    dn_expr strings = narrow_by_content(compiler, all, anything);
    uint32_t least, most;
    dn_read_counts(compiler, all, "minLength", "maxLength", &least, &most);
    if (strings != anything)
        return dn_quoted(compiler,
                         dn_spell_up_to(graph, narrow_by_least_length(compiler, all, strings), most,
                                        DN_AS_JSON));
    if (!graph->json_character)
        graph->json_character = dn_spell_range(graph, 0, DN_LAST_CHARACTER, DN_AS_JSON);
    return dn_quoted(compiler, dn_repeat(graph, graph->json_character, least, most));
}
