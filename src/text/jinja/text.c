/* Walking, searching, stripping and splitting strings. */
#include "text/jinja/text.h"

#include "base/utf8.h"

int32_t dn_string_next(dn_value string, size_t *at)
{
    return dn_next_character(dn_string_span(string), at);
}

size_t dn_string_count_characters(dn_jinja *jinja, dn_value string)
{
    dn_jinja_spend_bytes(jinja, string.length);
    return dn_utf8_count_characters(string.text, string.length);
}

size_t dn_string_offset(dn_jinja *jinja, dn_value string, int64_t index)
{
    size_t start = index < 0 ? string.length : 0, at = start;
    for (; index > 0 && at < string.length; index--)
        dn_string_next(string, &at);
    for (; index < 0 && at > 0; index++)
        dn_previous_character(dn_string_span(string), &at);
    dn_jinja_spend(jinja, (at > start ? at - start : start - at) / 4);
    return at;
}

dn_value dn_string_part(dn_value string, size_t start, size_t end)
{
    string.text += start;
    string.length = end > start ? (uint32_t)(end - start) : 0;
    return string;
}

size_t dn_string_find(dn_jinja *jinja, dn_value string, dn_value part, size_t start)
{
    const char *found = memmem(string.text + start, string.length - start, part.text, part.length);
    size_t at = found ? (size_t)(found - string.text) : string.length;
    dn_jinja_spend_bytes(jinja, at - start + (found ? part.length : 0));
    return found ? at : DN_NOT_FOUND;
}

size_t dn_string_find_last(dn_jinja *jinja, dn_value string, dn_value part)
{
    if (part.length == 0)
        return string.length;
    for (size_t end = string.length; end >= part.length;) {
        size_t starts = end - part.length + 1;
        const char *found = memrchr(string.text, part.text[0], starts);
        size_t at = found ? (size_t)(found - string.text) : 0;
        dn_jinja_spend_bytes(jinja, end - at);
        if (!found)
            break;
        if (memcmp(found, part.text, part.length) == 0)
            return at;
        end = at + part.length - 1;
    }
    return DN_NOT_FOUND;
}

bool dn_string_has_affix(dn_jinja *jinja, dn_value string, dn_value affix, dn_side side)
{
    size_t start = side == SIDE_LEFT ? 0 : string.length - affix.length;
    dn_jinja_spend(jinja, 1);
    return affix.length <= string.length &&
           dn_value_equals(jinja, dn_string(string.text + start, affix.length), affix);
}

/* Removes the character at one side of a string that is not empty. */
static dn_value take_character(dn_value *string, dn_side side)
{
    dn_value whole = *string;
    size_t at = side == SIDE_LEFT ? 0 : whole.length;
    if (side == SIDE_LEFT)
        dn_string_next(whole, &at);
    else
        dn_previous_character(dn_string_span(whole), &at);
    dn_value left = dn_string_part(whole, 0, at), right = dn_string_part(whole, at, whole.length);
    *string = side == SIDE_LEFT ? right : left;
    return side == SIDE_LEFT ? left : right;
}

/* Removes from one side either the whitespace or what comes before any. */
static dn_value drop_run(dn_value string, bool of_space, dn_side side)
{
    for (dn_value rest = string; rest.length; string = rest) {
        dn_value character = take_character(&rest, side);
        if (dn_character_is_space(dn_string_next(character, &(size_t){0})) != of_space)
            break;
    }
    return string;
}

dn_value dn_string_trim(dn_value string, dn_side sides)
{
    if (sides & SIDE_LEFT)
        string = drop_run(string, true, SIDE_LEFT);
    return sides & SIDE_RIGHT ? drop_run(string, true, SIDE_RIGHT) : string;
}

static dn_value drop_members(dn_jinja *jinja, dn_value string, dn_value set, dn_side side)
{
    for (dn_value rest = string; rest.length; string = rest)
        if (dn_string_find(jinja, set, take_character(&rest, side), 0) == DN_NOT_FOUND)
            break;
    return string;
}

dn_value dn_string_strip(dn_jinja *jinja, dn_value string, dn_value characters, dn_side sides)
{
    if (characters.kind == VALUE_NONE) {
        dn_value trimmed = dn_string_trim(string, sides);
        dn_jinja_spend(jinja, string.length - trimmed.length);
        return trimmed;
    }
    dn_value_require_string(jinja, characters, "stripping");
    if (sides & SIDE_LEFT)
        string = drop_members(jinja, string, characters, SIDE_LEFT);
    return sides & SIDE_RIGHT ? drop_members(jinja, string, characters, SIDE_RIGHT) : string;
}

static dn_value split_at_spaces(dn_jinja *jinja, dn_value string, int64_t most, dn_side from)
{
    dn_value parts = dn_list_empty();
    dn_jinja_spend(jinja, string.length);
    while ((string = dn_string_trim(string, from)).length) {
        if (parts.length == most) {
            dn_list_push(jinja, &parts, string);
            break;
        }
        dn_value rest = drop_run(string, false, from);
        size_t start = from == SIDE_LEFT ? 0 : rest.length, length = string.length - rest.length;
        dn_list_push(jinja, &parts, dn_string_part(string, start, start + length));
        string = rest;
    }
    return parts;
}

static dn_value split_at(dn_jinja *jinja, dn_value string, dn_value separator, int64_t most,
                         dn_side from)
{
    if (dn_value_require_string(jinja, separator, "splitting").length == 0)
        dn_jinja_fail(jinja, "cannot split at an empty separator");
    dn_value parts = dn_list_empty();
    while (parts.length != most) {
        size_t at = from == SIDE_LEFT ? dn_string_find(jinja, string, separator, 0)
                                      : dn_string_find_last(jinja, string, separator);
        if (at == DN_NOT_FOUND)
            break;
        dn_value before = dn_string_part(string, 0, at);
        dn_value after = dn_string_part(string, at + separator.length, string.length);
        dn_list_push(jinja, &parts, from == SIDE_LEFT ? before : after);
        string = from == SIDE_LEFT ? after : before;
    }
    dn_list_push(jinja, &parts, string);
    return parts;
}

dn_value dn_string_split(dn_jinja *jinja, dn_value string, dn_value separator, int64_t most,
                         dn_side from)
{
    dn_value parts = separator.kind == VALUE_NONE ? split_at_spaces(jinja, string, most, from)
                                                  : split_at(jinja, string, separator, most, from);
    return from == SIDE_LEFT ? parts : dn_list_reverse(jinja, parts);
}

static bool ends_line(int32_t character)
{
    return (character >= '\n' && character <= '\r') || (character >= 0x1c && character <= 0x1e) ||
           character == 0x85 || character == 0x2028 || character == 0x2029;
}

dn_value dn_string_split_lines(dn_jinja *jinja, dn_value string, bool keep_ends)
{
    dn_value lines = dn_list_empty();
    size_t start = 0;
    dn_jinja_spend(jinja, string.length / 4);
    for (size_t at = 0; at < string.length;) {
        size_t end = at;
        int32_t character = dn_string_next(string, &at);
        if (!ends_line(character))
            continue;
        at += character == '\r' && at < string.length && string.text[at] == '\n';
        dn_list_push(jinja, &lines, dn_string_part(string, start, keep_ends ? at : end));
        start = at;
    }
    if (start < string.length)
        dn_list_push(jinja, &lines, dn_string_part(string, start, string.length));
    return lines;
}

dn_value dn_string_replace(dn_jinja *jinja, dn_value string, dn_value old, dn_value replacement,
                           int64_t most)
{
    size_t mark = jinja->output.length, written = 0, from = 0;
    int64_t count = 0;
    for (; count != most && from <= string.length; count++) {
        size_t at = dn_string_find(jinja, string, old, from);
        if (at == DN_NOT_FOUND)
            break;
        dn_value_write(jinja, dn_string_part(string, written, at));
        dn_value_write(jinja, replacement);
        from = written = at + old.length;
        /* The empty string is found once between every two characters, and at both ends. */
        if (old.length == 0 && from == string.length)
            from++;
        else if (old.length == 0)
            dn_string_next(string, &from);
    }
    string.flavor = FLAVOR_PLAIN;
    if (count == 0)
        return string;
    dn_value_write(jinja, dn_string_part(string, written, string.length));
    return dn_string_take(jinja, mark);
}

dn_value dn_string_escape(dn_jinja *jinja, dn_value string)
{
    static const char *const entities[][2] = {
        {"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}};
    if (string.flavor == FLAVOR_MARKUP)
        return string;
    for (size_t i = 0; i < DN_COUNT(entities); i++)
        string = dn_string_replace(jinja, string, dn_string_from(entities[i][0]),
                                   dn_string_from(entities[i][1]), -1);
    string.flavor = FLAVOR_MARKUP;
    return string;
}
