#include "text/tokenizer/characters/charsmap.h"

#include "base/spare_time.h"
#include "base/utf8.h"

#include <openssl/evp.h>
#include <stdlib.h>

static const char key[] = "precompiled_charsmap";

/* A unit is a node, with the byte that leads to it, or a value. A node's children lie at its base
 * XOR their bytes, and its value, if it has one, at the base itself. */
static const uint32_t is_value = 1u << 31, has_value = 1u << 8, has_far_base = 1u << 9;

static uint32_t base_of(const dn_charsmap *map, uint32_t node)
{
    uint32_t unit = map->units[node];
    return node ^ (unit >> 10 << (unit & has_far_base ? 8 : 0));
}

static size_t value_of(const dn_charsmap *map, uint32_t node)
{
    return map->units[base_of(map, node)] & ~is_value;
}

/* What is wrong with a node, or NULL. */
static const char *node_fault(const dn_charsmap *map, uint32_t node)
{
    if ((base_of(map, node) | UINT8_MAX) >= map->unit_count)
        return "a link leads out of its trie";
    if (!(map->units[node] & has_value))
        return NULL;
    size_t start = value_of(map, node);
    if (start > map->replacements.length || (map->replacements.data[start] & 0xc0) == 0x80)
        return "a rule leads to no replacement";
    if (strnlen(map->replacements.data + start, DN_MAX_STEP_TEXT_BYTES + 1) >
        DN_MAX_STEP_TEXT_BYTES)
        return "a replacement is longer than the limit of 256 bytes";
    return NULL;
}

/* The memory holds the trie's size in bytes, the trie, and the replacements. */
static const char *lay_out(dn_charsmap *map, size_t size)
{
    enum { UNIT = sizeof *map->units };
    size_t trie_size = map->memory[0];
    if (size < UNIT || trie_size < UNIT || trie_size % UNIT || trie_size > size - UNIT)
        return "its trie has not the size that it states";
    map->units = map->memory + 1;
    map->unit_count = trie_size / UNIT;
    dn_text_span rest = {(const char *)(map->units + map->unit_count), size - UNIT - trie_size};
    map->replacements = rest;
    if (dn_utf8_valid_length(rest.data, rest.length) < rest.length)
        return "its replacements are not valid UTF-8";
    const char *fault = node_fault(map, 0);
    for (uint32_t node = 1; node < map->unit_count && !fault; node++)
        if (!(map->units[node] & is_value))
            fault = node_fault(map, node);
    return fault;
}

void dn_charsmap_read(dn_fields *fields, dn_charsmap *map)
{
    dn_field_require(fields, key);
    dn_text_span text = dn_value_span(fields, key, dn_json_get(fields->object, key));
    if (fields->status != DUNLIN_OK)
        return;
    /* More than enough, so a NUL follows the last replacement. */
    map->memory = calloc(text.length / 4 + 1, sizeof *map->memory);
    if (!map->memory) {
        dn_fields_fail_memory(fields);
        return;
    }
    int size = text.length % 4 ? -1
                               : EVP_DecodeBlock((uint8_t *)map->memory, (const uint8_t *)text.data,
                                                 (int)text.length);
    const char *fault = size < 0 ? "it is not base64" : lay_out(map, (size_t)size);
    if (fault)
        dn_fields_fail(fields, key, "%s is damaged: %s", key, fault);
}

/* The replacement for the shortest start of `text` that has one, or NULL. */
static const char *look_up(const dn_charsmap *map, dn_text_span text)
{
    uint32_t node = 0;
    for (size_t at = 0; at < text.length && text.data[at]; at++) {
        uint32_t byte = (unsigned char)text.data[at];
        node = base_of(map, node) ^ byte;
        if ((map->units[node] & (is_value | UINT8_MAX)) != byte)
            return NULL;
        if (map->units[node] & has_value)
            return map->replacements.data + value_of(map, node);
    }
    return NULL;
}

/* SentencePiece takes the longest rule at each place, but the library does not. It replaces a short
 * grapheme as a whole, if any start of it has a rule, and otherwise goes by characters. */
void dn_charsmap_apply(const dn_charsmap *map, dn_text_span text, size_t limit, dn_buffer *out)
{
    enum { LONGEST_WHOLE_GRAPHEME = 5 };
    size_t copied = 0, grapheme_end = 0;
    for (size_t at = 0, round = 0; at < text.length && out->length <= limit; round++) {
        dn_give_way_at(round);
        size_t start = at;
        dn_next_character(text, &at);
        const char *replacement = NULL;
        if (start == grapheme_end) {
            grapheme_end = dn_end_of_grapheme(text, start);
            if (grapheme_end > at && grapheme_end - start <= LONGEST_WHOLE_GRAPHEME)
                replacement = look_up(map, dn_subspan(text, start, grapheme_end));
        }
        if (replacement)
            at = grapheme_end;
        else
            replacement = look_up(map, dn_subspan(text, start, at));
        if (!replacement)
            continue;
        dn_buffer_append(out, text.data + copied, start - copied);
        dn_buffer_append_text(out, replacement);
        copied = at;
    }
    dn_buffer_append(out, text.data + copied, text.length - copied);
}
