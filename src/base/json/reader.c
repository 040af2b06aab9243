/* From JSON text to json-c's tree. json-c's own reader accepts other texts in each version. */
#include "base/json.h"

#include "base/json/scanner.h"
#include "base/span.h"

#include <limits.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>

typedef struct {
    dn_scanner in;
    dn_json_reader *reader;
    const char *start, *name;
    dn_buffer held; /* the keys of the open objects, each with its NUL, then the token at hand */
    size_t depth;
    dunlin_error *error;
} reading;

static dunlin_status fail_here(const reading *r, const char *problem, const char *cause)
{
    size_t line = 1, column = 1;
    for (const char *at = r->start; at < r->in.at; at++) {
        line += *at == '\n';
        column = *at == '\n' ? 1 : column + 1;
    }
    return dn_fail(r->error, DUNLIN_ERROR_INVALID, "%s %s%s at line %zu, column %zu", r->name,
                   problem, cause, line, column);
}

static dunlin_status fail_syntax(const reading *r, const char *cause)
{
    return fail_here(r, "is not valid JSON: ", r->in.at == r->in.end ? "it ends early" : cause);
}

static dunlin_status made(const reading *r, json_object *created, json_object **value)
{
    *value = created;
    return created ? DUNLIN_OK : dn_fail_memory(r->error);
}

static char peek(const reading *r)
{
    return r->in.at < r->in.end ? *r->in.at : '\0';
}

static bool take(reading *r, char byte)
{
    bool found = peek(r) == byte;
    r->in.at += found;
    return found;
}

static size_t take_digits(reading *r)
{
    const char *first = r->in.at;
    while (peek(r) >= '0' && peek(r) <= '9')
        r->in.at++;
    return (size_t)(r->in.at - first);
}

static dunlin_status read_word(reading *r, const char *word)
{
    while (*word && take(r, *word))
        word++;
    return *word ? fail_syntax(r, "expected a value") : DUNLIN_OK;
}

/* Appends the string at hand to `held`. */
static dunlin_status hold_string(reading *r)
{
    char quote = *r->in.at++;
    if (!dn_scan_rest_of_string(&r->in, quote, &r->held))
        return fail_syntax(r, (unsigned char)peek(r) < ' ' ? "a control character in a string"
                                                           : "an unknown escape in a string");
    return r->held.failed ? dn_fail_memory(r->error) : DUNLIN_OK;
}

static dunlin_status read_string(reading *r, json_object **value)
{
    size_t start = r->held.length;
    DN_TRY(hold_string(r));
    int length = (int)(r->held.length - start);
    return made(r, json_object_new_string_len(r->held.data + start, length), value);
}

/* False if the digits need more than 64 bits. */
static bool to_magnitude(const char *digits, size_t count, uint64_t *magnitude)
{
    *magnitude = 0;
    for (size_t i = 0; i < count; i++)
        if (__builtin_mul_overflow(*magnitude, 10, magnitude) ||
            __builtin_add_overflow(*magnitude, digits[i] - '0', magnitude))
            return false;
    return true;
}

/* The number from `first` on. If that is JSON's way to spell it, it is written back the same. */
static json_object *new_real(reading *r, const char *first, bool is_json)
{
    size_t start = r->held.length;
    dn_buffer_append(&r->held, first, (size_t)(r->in.at - first));
    locale_t plain = r->held.failed ? (locale_t)0 : newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        return NULL;
    const char *text = r->held.data + start;
    double real = strtod_l(text, NULL, plain);
    freelocale(plain);
    return is_json ? json_object_new_double_s(real, text) : json_object_new_double(real);
}

static dunlin_status read_number(reading *r, json_object **value)
{
    const char *first = r->in.at;
    bool negative = take(r, '-');
    if (!r->in.strict && (peek(r) == 'I' || (peek(r) == 'N' && !negative))) {
        DN_TRY(read_word(r, peek(r) == 'I' ? "Infinity" : "NaN"));
        return made(r, new_real(r, first, false), value);
    }
    const char *digits = r->in.at;
    size_t whole = take_digits(r);
    bool has_point = (whole > 0 || negative) && take(r, '.');
    size_t decimals = take_digits(r);
    if (whole + decimals == 0)
        return fail_syntax(r, "expected a value");
    bool has_exponent = take(r, 'e') || take(r, 'E');
    if (has_exponent && !take(r, '+'))
        take(r, '-');
    bool is_json = (whole == 1 || (whole > 1 && *digits != '0')) && (!has_point || decimals > 0);
    bool is_integer = !has_point && !has_exponent;
    /* An integer with a leading zero is more likely a name, such as 007. */
    if ((has_exponent && take_digits(r) == 0) || (!is_json && (r->in.strict || is_integer)))
        return fail_syntax(r, "a misspelt number");

    uint64_t magnitude;
    if (!is_integer || !to_magnitude(digits, whole, &magnitude) ||
        (negative && magnitude > (uint64_t)INT64_MAX + 1))
        return made(r, new_real(r, first, is_json), value);
    if (!negative && magnitude > INT64_MAX)
        return made(r, json_object_new_uint64(magnitude), value);
    return made(r, json_object_new_int64((int64_t)(negative ? -magnitude : magnitude)), value);
}

static dunlin_status hold_key(reading *r)
{
    dn_scan_blanks(&r->in);
    if (peek(r) != '"' && (peek(r) != '\'' || r->in.strict))
        return fail_syntax(r, "expected a key in double quotes");
    size_t start = r->held.length;
    DN_TRY(hold_string(r));
    /* The tree's keys are C strings. */
    if (memchr(r->held.data + start, '\0', r->held.length - start))
        return fail_here(r, "has ", "a NUL character in the key that ends");
    dn_buffer_append_byte(&r->held, '\0');
    if (r->held.failed)
        return dn_fail_memory(r->error);
    return dn_scan_symbol(&r->in, ':') ? DUNLIN_OK : fail_syntax(r, "expected a colon");
}

/* Leaves in *value what it has built, also on failure. */
static dunlin_status read_value(reading *r, json_object **value);

static dunlin_status read_item(reading *r, json_object *container, bool has_key)
{
    size_t key = r->held.length;
    if (has_key)
        DN_TRY(hold_key(r));
    json_object *item = NULL;
    dunlin_status status = read_value(r, &item);
    if (status == DUNLIN_OK &&
        (has_key ? json_object_object_add(container, r->held.data + key, item)
                 : json_object_array_add(container, item)) != 0)
        status = dn_fail_memory(r->error);
    if (status != DUNLIN_OK)
        json_object_put(item);
    dn_buffer_truncate(&r->held, key);
    return status;
}

static dunlin_status count(const reading *r, size_t *so_far, size_t limit, const char *what)
{
    if (++*so_far <= limit || limit == 0)
        return DUNLIN_OK;
    r->reader->past_limit = true;
    return dn_fail(r->error, DUNLIN_ERROR_INVALID, "%s has more than the limit of %zu %s", r->name,
                   limit, what);
}

static dunlin_status read_container(reading *r, json_object **value)
{
    bool is_object = *r->in.at++ == '{';
    char closing = is_object ? '}' : ']';
    DN_TRY(count(r, &r->reader->containers, r->reader->max_containers, "lists and objects"));
    if (++r->depth > DN_JSON_MAX_DEPTH)
        return dn_fail(r->error, DUNLIN_ERROR_INVALID,
                       "%s nests deeper than the limit of %d levels", r->name, DN_JSON_MAX_DEPTH);
    DN_TRY(made(r, is_object ? json_object_new_object() : json_object_new_array(), value));
    for (bool first = true; !dn_scan_symbol(&r->in, closing); first = false) {
        if (!first && !take(r, ','))
            return fail_syntax(r, "expected a comma or the closing bracket");
        dn_scan_blanks(&r->in);
        if (peek(r) == closing)
            return fail_syntax(r, "a comma before the closing bracket");
        DN_TRY(read_item(r, *value, is_object));
    }
    r->depth--;
    /* A new list has room for 32 items. */
    if (!is_object)
        json_object_array_shrink(*value, 0);
    return DUNLIN_OK;
}

static dunlin_status read_value(reading *r, json_object **value)
{
    DN_TRY(count(r, &r->reader->values, r->reader->max_values, "values"));
    dn_scan_blanks(&r->in);
    char first = peek(r);
    switch (first) {
    case '{':
    case '[':
        return read_container(r, value);
    case '"':
        return read_string(r, value);
    case 't':
    case 'f':
        DN_TRY(read_word(r, first == 't' ? "true" : "false"));
        return made(r, json_object_new_boolean(first == 't'), value);
    case 'n':
        return read_word(r, "null");
    default:
        return read_number(r, value);
    }
}

/* What people put where an object belongs. */
static const char *explain_start(const reading *r)
{
    char first = peek(r);
    return r->in.at == r->in.end          ? ", but it is empty"
           : first == '['                 ? ", not a list"
           : first == '`'                 ? ", not a Markdown fence"
           : first == '#' || first == '/' ? ", not a comment"
                                          : "";
}

static dunlin_status read_all(reading *r, json_object **value)
{
    if (r->in.end - r->start >= INT_MAX)
        return dn_fail(r->error, DUNLIN_ERROR_INVALID, "%s is larger than 2 GB", r->name);
    dn_scan_blanks(&r->in);
    if (r->reader->only_object && peek(r) != '{')
        return fail_here(r, "is not valid JSON: expected an object", explain_start(r));
    bool is_object = peek(r) == '{';
    DN_TRY(read_value(r, value));
    dn_scan_blanks(&r->in);
    if (r->in.at < r->in.end)
        return fail_syntax(r, is_object ? "text after the object" : "text after the value");
    return DUNLIN_OK;
}

dunlin_status dn_json_read(dn_json_reader *reader, const char *text, size_t length,
                           const char *name, json_object **value, dunlin_error *error)
{
    const char *start = length > 0 ? text : "";
    reading r = {.in = {.at = start, .end = start + length, .strict = reader->strict},
                 .reader = reader,
                 .start = start,
                 .name = name,
                 .error = error};
    *value = NULL;
    dunlin_status status = read_all(&r, value);
    dn_buffer_free(&r.held);
    if (status != DUNLIN_OK) {
        json_object_put(*value);
        *value = NULL;
    }
    return status;
}

dunlin_status dn_json_parse(const char *text, size_t length, const char *name, json_object **object,
                            dunlin_error *error)
{
    return dn_json_read(&(dn_json_reader){.only_object = true}, text, length, name, object, error);
}
