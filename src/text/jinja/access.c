/* Attributes, items and slices, as Jinja's immutable sandbox gives them. */
#include "text/jinja/interpreter.h"
#include "text/jinja/text.h"

static dn_value bind_method(dn_jinja *jinja, const dn_builtin *method, dn_value object)
{
    if (dn_method_mutates(method)) {
        dn_value forbidden = dn_undefined(dn_string_from(method->name));
        forbidden.flavor = FLAVOR_MUTATOR;
        return forbidden;
    }
    dn_value *self = dn_jinja_allocate(jinja, 1, sizeof *self);
    *self = object;
    return (dn_value){.kind = VALUE_BUILTIN, .builtin = method, .self = self};
}

dn_value dn_value_attribute(dn_jinja *jinja, dn_value object, dn_value name,
                            const dn_builtin *method)
{
    dn_value_require_defined(jinja, object);
    if (dn_method_applies(method, object))
        return bind_method(jinja, method, object);
    if (object.kind == VALUE_LOOP)
        return dn_loop_attribute(jinja, object.loop, name);
    bool has_members = object.kind == VALUE_DICT || object.kind == VALUE_NAMESPACE;
    const dn_value *member = has_members ? dn_dict_find(jinja, object.dict, name) : NULL;
    return member ? *member : dn_undefined(name);
}

static bool find_by_index(dn_jinja *jinja, dn_value object, int64_t index, dn_value *item)
{
    if (index < -(int64_t)object.length || index >= object.length)
        return false;
    if (dn_value_is_array(object) || object.kind == VALUE_RANGE) {
        *item = dn_value_at(object, (size_t)(index < 0 ? index + object.length : index));
        return true;
    }
    if (object.kind != VALUE_STRING)
        return false;
    size_t start = dn_string_offset(jinja, object, index);
    size_t end = index == -1 ? object.length : dn_string_offset(jinja, object, index + 1);
    *item = dn_string_part(object, start, end);
    return start < end;
}

dn_value dn_value_item(dn_jinja *jinja, dn_value object, dn_value key)
{
    dn_value_require_defined(jinja, object);
    if (object.kind == VALUE_DICT && key.kind != VALUE_LIST && key.kind != VALUE_DICT) {
        const dn_value *member = dn_dict_find(jinja, object.dict, key);
        if (member)
            return *member;
    }
    if (key.kind == VALUE_STRING)
        return dn_value_attribute(jinja, object, key, dn_jinja_find_method(key));
    dn_value item;
    if (dn_value_is_integral(key) && find_by_index(jinja, object, key.integer, &item))
        return item;
    return dn_undefined(dn_string_from("the item asked for"));
}

uint64_t dn_range_length(int64_t start, int64_t stop, int64_t step)
{
    if (step > 0)
        return start < stop ? ((uint64_t)stop - (uint64_t)start - 1) / (uint64_t)step + 1 : 0;
    return start > stop ? ((uint64_t)start - (uint64_t)stop - 1) / -(uint64_t)step + 1 : 0;
}

static int64_t integer_or(dn_jinja *jinja, dn_value bound, int64_t fallback)
{
    return bound.kind == VALUE_NONE ? fallback : dn_value_require_integer(jinja, bound, "a slice");
}

/* Going backwards, a slice runs from the last item to before the first. */
static int64_t clamp(int64_t index, int64_t length, bool backwards)
{
    int64_t least = backwards ? -1 : 0, most = backwards ? length - 1 : length;
    index += index < 0 ? length : 0;
    return index < least ? least : index > most ? most : index;
}

static dn_value slice_sequence(dn_jinja *jinja, dn_value sequence, int64_t start, int64_t stop,
                               int64_t step)
{
    start = clamp(start, sequence.length, step < 0);
    size_t count = dn_range_length(start, clamp(stop, sequence.length, step < 0), step);
    if (step == 1 && sequence.kind != VALUE_RANGE) {
        sequence.items += start;
        sequence.length = (uint32_t)count;
        return sequence;
    }
    dn_value *items, slice = dn_list_allocate(jinja, count, &items);
    for (size_t i = 0; i < count; i++)
        items[i] = dn_value_at(sequence, (size_t)(start + (int64_t)i * step));
    slice.kind = sequence.kind == VALUE_TUPLE ? VALUE_TUPLE : VALUE_LIST;
    return slice;
}

static dn_value slice_string(dn_jinja *jinja, dn_value string, int64_t start, int64_t stop,
                             int64_t step)
{
    if (step == 1) {
        size_t end = stop >= string.length ? string.length : dn_string_offset(jinja, string, stop);
        return dn_string_part(string, dn_string_offset(jinja, string, start), end);
    }
    dn_value characters = slice_sequence(jinja, dn_value_iterate(jinja, string), start, stop, step);
    size_t mark = jinja->output.length;
    for (size_t i = 0; i < characters.length; i++)
        dn_value_write(jinja, characters.items[i]);
    return dn_string_take(jinja, mark);
}

dn_value dn_value_slice(dn_jinja *jinja, dn_value object, dn_value start, dn_value stop,
                        dn_value step)
{
    int64_t stride = integer_or(jinja, step, 1);
    if (stride == 0)
        dn_jinja_fail(jinja, "a slice's step cannot be zero");
    int64_t first = integer_or(jinja, start, stride > 0 ? 0 : INT64_MAX);
    int64_t end = integer_or(jinja, stop, stride > 0 ? INT64_MAX : INT64_MIN);
    if (object.kind == VALUE_STRING)
        return slice_string(jinja, object, first, end, stride);
    if (!dn_value_is_array(object) && object.kind != VALUE_RANGE)
        dn_value_reject(jinja, object, "a slice", "a string or a list");
    return slice_sequence(jinja, object, first, end, stride);
}
