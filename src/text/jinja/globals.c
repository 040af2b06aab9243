/* The functions that every template can call. */
#include "text/jinja/builtins.h"
#include "text/jinja/origins.h"

#include "base/utf8.h"

#include <time.h>

static dn_value global_range(dn_jinja *jinja, const dn_jinja_call *call)
{
    int64_t first = dn_value_require_integer(jinja, call->given[0], call->name);
    int64_t start = call->is_given[1] ? first : 0, stop = dn_call_integer(jinja, call, 1, first);
    int64_t step = dn_call_integer(jinja, call, 2, 1);
    if (step == 0)
        dn_jinja_fail(jinja, "a range's step cannot be zero");
    uint64_t length = dn_range_length(start, stop, step);
    if (length > DN_JINJA_MAX_RANGE)
        dn_jinja_fail(jinja, "the range is longer than the limit of %d numbers",
                      DN_JINJA_MAX_RANGE);
    return (dn_value){
        .kind = VALUE_RANGE, .length = (uint32_t)length, .integer = start, .step = step};
}

static void add_pairs(dn_jinja *jinja, dn_dict *dict, dn_value source)
{
    dn_value pairs = source.kind == VALUE_DICT ? dn_dict_list(jinja, source.dict, DICT_ITEMS)
                                               : dn_value_iterate(jinja, source);
    for (size_t i = 0; i < pairs.length; i++) {
        dn_value pair = dn_value_iterate(jinja, dn_value_at(pairs, i));
        if (pair.length != 2)
            dn_jinja_fail(jinja, "a dict is made from pairs of a key and a value");
        dn_jinja_spend(jinja, 1);
        dn_dict_set(jinja, dict, dn_value_at(pair, 0), dn_value_at(pair, 1));
    }
}

/* The variant is the kind to make. */
static dn_value global_dict(dn_jinja *jinja, const dn_jinja_call *call)
{
    if (call->all.positional_count > 1)
        dn_jinja_fail(jinja, "%s takes at most one argument without a name", call->name);
    dn_value result = dn_dict_new(jinja, call->all.count);
    for (size_t i = 0; i < call->all.count; i++) {
        dn_pair argument = call->all.pairs[i];
        if (i < call->all.positional_count)
            add_pairs(jinja, result.dict, argument.value);
        else
            dn_dict_set(jinja, result.dict, argument.key, argument.value);
    }
    result.kind = (uint8_t)call->variant;
    return result;
}

static dn_value global_raise_exception(dn_jinja *jinja, const dn_jinja_call *call)
{
    dn_value message = dn_value_to_string(jinja, call->given[0]);
    dn_jinja_raise(jinja, message.text, message.length);
}

/* Python fills in %f itself, and its local time has no zone. */
static void write_python_directives(dn_jinja *jinja, dn_value format, long microseconds)
{
    for (size_t at = 0; at < format.length; at++) {
        bool is_directive = format.text[at] == '%' && at + 1 < format.length;
        char letter = is_directive ? format.text[at + 1] : '\0';
        if (letter == 'f')
            dn_jinja_write_short(jinja, "%06ld", microseconds);
        else if (letter != 'z' && letter != 'Z')
            dn_jinja_write(jinja, format.text + at, is_directive ? 2 : 1);
        at += is_directive;
    }
}

static dn_value global_strftime_now(dn_jinja *jinja, const dn_jinja_call *call)
{
    enum { MOST_BYTES = 4096, STEPS = 200 };
    struct timespec now;
    struct tm local;
    if (clock_gettime(CLOCK_REALTIME, &now) != 0 || !localtime_r(&now.tv_sec, &local))
        dn_jinja_fail(jinja, "cannot read the clock");
    dn_jinja_spend(jinja, STEPS);
    size_t mark = jinja->output.length;
    /* With a space in front, an empty result can only mean that the buffer was too small. */
    dn_jinja_write_text(jinja, " ");
    dn_value format = dn_call_string(jinja, call, 0);
    write_python_directives(jinja, format, now.tv_nsec / 1000);
    char text[MOST_BYTES];
    size_t length = strftime(text, sizeof text, jinja->output.data + mark, &local);
    if (length == 0)
        dn_jinja_fail(jinja, "strftime_now gives more than the limit of %d bytes", MOST_BYTES);
    dn_buffer_truncate(&jinja->output, mark);
    dn_jinja_write(jinja, text + 1, dn_utf8_valid_length(text + 1, length - 1));
    /* The result cannot be traced byte by byte, so all of it counts as the input in the format. */
    size_t at = 0;
    while (at < format.length && dn_string_origin_at(format, at) == DN_FROM_TEMPLATE)
        at++;
    if (at < format.length)
        dn_output_inherits(jinja, mark, format, at);
    return dn_string_take(jinja, mark);
}

const dn_builtin *dn_jinja_find_global(dn_value name)
{
    static const dn_builtin globals[] = {
        {"dict", global_dict, "*", .variant = VALUE_DICT},
        {"namespace", global_dict, "*", .variant = VALUE_NAMESPACE},
        {"raise_exception", global_raise_exception, .parameters = "message"},
        {"range", global_range, .parameters = "start stop? step?"},
        {"strftime_now", global_strftime_now, .parameters = "format"},
        {.name = "cycler"},
        {.name = "joiner"},
        {.name = "lipsum"},
    };
    return dn_builtin_find(globals, DN_COUNT(globals), name);
}
