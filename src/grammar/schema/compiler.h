/* What the parts of the schema compiler share. It works on *conjunctions*: the schemas that one
 * value must satisfy, once $ref and allOf are unfolded and a branch of each anyOf is chosen. */
#ifndef DUNLIN_GRAMMAR_SCHEMA_COMPILER_H
#define DUNLIN_GRAMMAR_SCHEMA_COMPILER_H

#include "base/json.h"
#include "grammar/automaton.h"
#include "grammar/table.h"

enum { DN_MAX_CONJUNCTS = 32 };

typedef struct {
    json_object *schemas[DN_MAX_CONJUNCTS];
    uint8_t branched[DN_MAX_CONJUNCTS]; /* bits for its anyOf and oneOf */
    size_t count;
    bool is_false;
} dn_conjunction;

enum {
    DN_TYPE_NULL = 1,
    DN_TYPE_BOOLEAN = 2,
    DN_TYPE_INTEGER = 4,
    DN_TYPE_FRACTION = 8,
    DN_TYPE_STRING = 16,
    DN_TYPE_ARRAY = 32,
    DN_TYPE_OBJECT = 64,
    DN_ALL_TYPES = 127
};

typedef struct {
    dn_graph *graph;
    json_object *root;
    dn_table compiled; /* conjunctions */
    dn_words exprs;    /* beside those */
    json_object *made; /* schemas of our own, by their text */
    size_t depth;
    dn_table patterns; /* by the address of their text */
    dn_words pattern_exprs;
    dn_expr space, comma, colon, quote;
    dn_expr any_number[2]; /* without and with fractions, once they are needed */
    bool has_path;         /* in the graph's failure */
} dn_compiler;

/* Fails with the keyword and the path of the schema that has it. */
dn_expr dn_refuse_keyword(dn_compiler *compiler, json_object *schema, const char *keyword,
                          const char *problem);
/* Adds those to a failure that does not have them yet. */
void dn_blame_keyword(dn_compiler *compiler, json_object *schema, const char *keyword);
/* Refuses the first of these, a NULL-ended list, that the conjunction has. */
void dn_refuse_any(dn_compiler *compiler, const dn_conjunction *all, const char *const *keywords);
/* The keyword's value or NULL, and a failure if it is of another type. */
json_object *dn_keyword(dn_compiler *compiler, json_object *schema, const char *keyword,
                        json_type type);
/* The tightest of the counts under each keyword: 0 and DN_UNBOUNDED without any. */
void dn_read_counts(dn_compiler *compiler, const dn_conjunction *all, const char *least_keyword,
                    const char *most_keyword, uint32_t *least, uint32_t *most);

/* `schema` may be NULL for none. It came from `keyword` of `parent`. */
void dn_conjoin(dn_compiler *compiler, dn_conjunction *all, json_object *schema,
                json_object *parent, const char *keyword);
/* Adds a schema of our own, with the one keyword. `value` is JSON text. */
void dn_conjoin_keyword(dn_compiler *compiler, dn_conjunction *all, const char *keyword,
                        const dn_buffer *value);
unsigned dn_allowed_types(dn_compiler *compiler, const dn_conjunction *all);
unsigned dn_type_of(json_object *value);
/* The values of the first enum or const, by index. False past the last. */
bool dn_listed_value(const dn_conjunction *all, size_t index, json_object **value);
bool dn_lists_values(const dn_conjunction *all);
bool dn_values_are_equal(json_object *first, json_object *second);
/* Whether every enum and const has it. */
bool dn_is_listed_by_all(dn_compiler *compiler, const dn_conjunction *all, json_object *value);

/* An anyOf or oneOf of which no branch is chosen yet. */
typedef struct {
    size_t owner, kind, count;
} dn_union;

bool dn_find_union(dn_compiler *compiler, const dn_conjunction *all, dn_union *found);
dn_expr dn_compile_union(dn_compiler *compiler, const dn_conjunction *all, dn_union branches);

dn_expr dn_compile(dn_compiler *compiler, const dn_conjunction *all);
dn_expr dn_compile_object(dn_compiler *compiler, const dn_conjunction *all);
dn_expr dn_compile_array(dn_compiler *compiler, const dn_conjunction *all);
dn_expr dn_compile_string(dn_compiler *compiler, const dn_conjunction *all);
dn_expr dn_compile_number(dn_compiler *compiler, const dn_conjunction *all, bool fractions);
/* The enum's or the const's values that the rest allows. */
dn_expr dn_compile_values(dn_compiler *compiler, const dn_conjunction *all, unsigned types);

/* What a property of this name must satisfy. */
dn_conjunction dn_property_rules(dn_compiler *compiler, const dn_conjunction *all,
                                 const char *name);
/* Narrows a set of strings, over characters, to those that the keywords of strings allow, but for
 * maxLength: that is dn_longest_string, for dn_spell_up_to. */
dn_expr dn_allowed_strings(dn_compiler *compiler, const dn_conjunction *all, dn_expr strings);
uint32_t dn_longest_string(dn_compiler *compiler, const dn_conjunction *all);
dn_expr dn_keyword_pattern(dn_compiler *compiler, json_object *schema, const char *keyword,
                           const char *pattern, size_t length);
bool dn_allows_number(dn_compiler *compiler, const dn_conjunction *all, json_object *number);
dn_expr dn_quoted(dn_compiler *compiler, dn_expr inside);

#endif
