/* The values that templates compute with, which behave as Python's do. They are passed by copy;
 * what they point to belongs to an arena or to the render's JSON. */
#ifndef DUNLIN_TEXT_JINJA_VALUE_H
#define DUNLIN_TEXT_JINJA_VALUE_H

#include "base/span.h"
#include "text/jinja/context.h"

typedef enum {
    VALUE_NONE,
    VALUE_UNDEFINED, /* `text` is the name that was looked for */
    VALUE_BOOLEAN,
    VALUE_INTEGER,
    VALUE_FLOAT,
    VALUE_STRING, /* valid UTF-8, which may hold NULs and does not end in one */
    VALUE_LIST,
    VALUE_TUPLE,
    VALUE_VIEW,     /* from a dict's keys(), values() or items() */
    VALUE_RANGE,    /* `length` numbers from `integer`, `step` apart */
    VALUE_ITERATOR, /* from filters such as select: always true, and good for one pass */
    VALUE_DICT,
    VALUE_NAMESPACE,
    VALUE_LOOP,
    VALUE_MACRO,
    VALUE_BUILTIN /* a function, or a method of `self` */
} dn_value_kind;

typedef enum {
    FLAVOR_PLAIN,
    FLAVOR_MARKUP,  /* a string marked safe: `+` escapes whatever it is joined to */
    FLAVOR_MUTATOR, /* undefined in place of a method that would change its object */
    FLAVOR_WIDE     /* a float in place of `digits`, a JSON integer too wide for int64_t */
} dn_value_flavor;

typedef struct dn_value dn_value;
typedef struct dn_dict dn_dict;
typedef struct dn_storage dn_storage;
typedef struct dn_loop dn_loop;
typedef struct dn_jinja_node dn_jinja_node;
typedef struct dn_scope dn_scope;
typedef struct dn_builtin dn_builtin;

struct dn_value {
    uint8_t kind, flavor;
    uint32_t length; /* bytes of text, or items */
    union {
        int64_t integer;
        double real;
        const char *text;
        const dn_value *items;
        dn_value *unread; /* the list that an iterator has left */
        dn_dict *dict;
        dn_loop *loop;
        const dn_jinja_node *macro;
        const dn_builtin *builtin;
    };
    union {
        dn_storage *storage; /* of a string or list: its origins and room to grow, or NULL */
        int64_t step;
        const char *digits;
        const char *view_name;
        dn_scope *closure;
        const dn_value *self;
    };
};

typedef struct {
    dn_value key, value;
} dn_pair;

/* Keeps its keys in the order of insertion. Start from {0}. */
struct dn_dict {
    dn_pair *pairs;
    uint32_t count, capacity;
    uint32_t *slots; /* of a large dict: a hash table of positions, counted from 1 */
};

/* Arguments for "%.*s" that quote the start of a string. */
#define DN_QUOTE(string) (int)((string).length < 80 ? (string).length : 80), (string).text

static inline dn_value dn_none(void)
{
    return (dn_value){.kind = VALUE_NONE};
}

static inline dn_value dn_boolean(bool truth)
{
    return (dn_value){.kind = VALUE_BOOLEAN, .integer = truth};
}

static inline dn_value dn_integer(int64_t integer)
{
    return (dn_value){.kind = VALUE_INTEGER, .integer = integer};
}

static inline dn_value dn_float(double real)
{
    return (dn_value){.kind = VALUE_FLOAT, .real = real};
}

/* Borrows the bytes, as the template's own. dn_string_part keeps a string's origins. */
static inline dn_value dn_string(const char *text, size_t length)
{
    return (dn_value){.kind = VALUE_STRING, .length = (uint32_t)length, .text = text};
}

static inline dn_value dn_string_from(const char *text)
{
    return dn_string(text, strlen(text));
}

static inline dn_text_span dn_string_span(dn_value string)
{
    return (dn_text_span){string.text, string.length};
}

static inline dn_value dn_undefined(dn_value name)
{
    return (dn_value){.kind = VALUE_UNDEFINED, .length = name.length, .text = name.text};
}

static inline bool dn_string_is(dn_value value, const char *text)
{
    return value.kind == VALUE_STRING && value.length == strlen(text) &&
           memcmp(value.text, text, value.length) == 0;
}

static inline bool dn_value_is_integral(dn_value value)
{
    return value.kind == VALUE_INTEGER || value.kind == VALUE_BOOLEAN;
}

static inline bool dn_value_is_number(dn_value value)
{
    return dn_value_is_integral(value) || value.kind == VALUE_FLOAT;
}

static inline bool dn_value_is_array(dn_value value)
{
    return value.kind == VALUE_LIST || value.kind == VALUE_TUPLE;
}

static inline bool dn_value_holds_items(dn_value value)
{
    return dn_value_is_array(value) || value.kind == VALUE_VIEW || value.kind == VALUE_RANGE;
}

static inline double dn_value_real(dn_value number)
{
    return number.kind == VALUE_FLOAT ? number.real : (double)number.integer;
}

/* An item of a list, tuple, view or range. */
static inline dn_value dn_value_at(dn_value sequence, size_t index)
{
    if (sequence.kind != VALUE_RANGE)
        return sequence.items[index];
    return dn_integer((int64_t)((uint64_t)sequence.integer + index * (uint64_t)sequence.step));
}

/* value.c: checking types. */

const char *dn_value_type_name(dn_value value);
/* Fails with "`user` needs `expected`, not ...", or with the name of an undefined value. */
_Noreturn void dn_value_reject(dn_jinja *jinja, dn_value value, const char *user,
                               const char *expected);
void dn_value_require_defined(dn_jinja *jinja, dn_value value);
_Noreturn void dn_value_refuse_overflow(dn_jinja *jinja);
int64_t dn_value_require_integer(dn_jinja *jinja, dn_value value, const char *user);
dn_value dn_value_require_string(dn_jinja *jinja, dn_value value, const char *user);
bool dn_value_is_true(dn_value value);
bool dn_value_is_iterable(dn_value value);

/* sequence.c: building and iterating. */

/* Moves what was written since the output had the length `mark` into a string. */
dn_value dn_string_take(dn_jinja *jinja, size_t mark);
/* A list of `count` items, which the caller fills in through *items. */
dn_value dn_list_allocate(dn_jinja *jinja, size_t count, dn_value **items);
dn_value dn_list_empty(void);
void dn_list_push(dn_jinja *jinja, dn_value *list, dn_value item);
dn_value dn_list_reverse(dn_jinja *jinja, dn_value sequence);
dn_value dn_tuple_of(dn_jinja *jinja, const dn_value *items, size_t count);
dn_value dn_iterator_over(dn_jinja *jinja, dn_value list);
/* Joins two strings, lists or tuples. Growing one piece by piece takes linear time and memory. */
dn_value dn_value_concatenate(dn_jinja *jinja, dn_value left, dn_value right);

size_t dn_value_length(dn_jinja *jinja, dn_value value);
/* What iterating gives, as something that dn_value_at reads. This uses an iterator up. */
dn_value dn_value_iterate(dn_jinja *jinja, dn_value value);
dn_value dn_value_to_list(dn_jinja *jinja, dn_value value);

/* compare.c */

typedef enum { ORDER_LESS, ORDER_EQUAL, ORDER_GREATER, ORDER_NONE /* NaN */ } dn_order;

bool dn_value_equals(dn_jinja *jinja, dn_value left, dn_value right);
dn_order dn_value_order(dn_jinja *jinja, dn_value left, dn_value right);
bool dn_value_contains(dn_jinja *jinja, dn_value container, dn_value item);
/* A stable sort by key. */
void dn_pairs_sort(dn_jinja *jinja, dn_pair *pairs, size_t count, bool reverse);

/* dict.c */

typedef enum { DICT_KEYS, DICT_VALUES, DICT_ITEMS } dn_dict_part;

dn_value dn_dict_new(dn_jinja *jinja, size_t expected_count);
void dn_dict_clear(dn_jinja *jinja, dn_dict *dict);
/* The value, or NULL. */
dn_value *dn_dict_find(dn_jinja *jinja, const dn_dict *dict, dn_value key);
void dn_dict_set(dn_jinja *jinja, dn_dict *dict, dn_value key, dn_value value);
dn_value dn_dict_list(dn_jinja *jinja, const dn_dict *dict, dn_dict_part part);

/* print.c: Python's str() and repr(). */

void dn_value_write(dn_jinja *jinja, dn_value value);
void dn_value_write_repr(dn_jinja *jinja, dn_value value);
dn_value dn_value_to_string(dn_jinja *jinja, dn_value value);

/* json.c */

typedef struct {
    bool ensure_ascii, sort_keys;
    dn_value indent; /* a string, or none for one line */
    dn_value item_separator, key_separator;
} dn_json_style;

/* Borrows the strings of `json`. */
dn_value dn_value_from_json(dn_jinja *jinja, const dn_jinja_input *input, json_object *json,
                            dn_jinja_label label);
/* Python's json.dumps(). */
void dn_value_write_json(dn_jinja *jinja, dn_value value, const dn_json_style *style);

#endif
