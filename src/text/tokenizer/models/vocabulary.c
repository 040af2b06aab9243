#include "text/tokenizer/models/vocabulary.h"

#include "base/utf8.h"

#include <stdio.h>
#include <stdlib.h>

/* A search of the trie takes as many steps as the longest token, and its memory follows the sum. */
enum { MAX_INDEXED_TOKEN_BYTES = 1024, MAX_INDEXED_BYTES = 32 << 20 };

int32_t dn_token_table_put(dn_token_table *vocabulary, dn_text_span name, int32_t id)
{
    int32_t entry = dn_string_set_add(&vocabulary->names, name);
    if (entry >= 0 && (size_t)entry < vocabulary->ids.count)
        vocabulary->ids.ids[entry] = id;
    else if (entry < 0 || !dn_id_list_append(&vocabulary->ids, &id, 1))
        return -1;
    return entry;
}

void dn_token_table_read_options(dn_fields *fields, dn_token_table *vocabulary)
{
    const dn_string_set *names = &vocabulary->names;
    json_object *unknown = dn_json_get(fields->object, "unk_token");
    int32_t entry =
        unknown ? dn_string_set_find(names, dn_value_span(fields, "unk_token", unknown)) : -1;
    vocabulary->unknown_id =
        entry >= 0 && fields->status == DUNLIN_OK ? vocabulary->ids.ids[entry] : -1;

    bool byte_fallback = dn_field_bool(fields, "byte_fallback", false);
    for (unsigned byte = 0; byte < DN_COUNT(vocabulary->of_byte); byte++) {
        char name[8];
        snprintf(name, sizeof name, "<0x%02X>", byte);
        vocabulary->of_byte[byte] =
            byte_fallback ? dn_string_set_find(names, (dn_text_span){name, 6}) : -1;
    }
}

dunlin_status dn_token_table_index(const dn_token_table *vocabulary, dn_text_trie *trie,
                                   dunlin_error *error)
{
    const dn_string_list *names = &vocabulary->names.list;
    if (vocabulary->names.longest > MAX_INDEXED_TOKEN_BYTES)
        return dn_fail_field(error, "vocab", "vocab has a token longer than the limit of %d bytes",
                             MAX_INDEXED_TOKEN_BYTES);
    if (names->bytes.length > MAX_INDEXED_BYTES)
        return dn_fail_field(error, "vocab", "vocab is longer in all than the limit of %d MiB",
                             MAX_INDEXED_BYTES >> 20);
    /* Only a guess, which saves rehashing. */
    bool done = dn_map_reserve(&trie->edges, 2 * names->count);
    for (size_t i = 0; i < names->count && done; i++)
        done = dn_text_trie_add(trie, dn_string_at(names, i), (int32_t)i);
    return done ? DUNLIN_OK : dn_fail_memory(error);
}

void dn_token_table_name_ids(const dn_token_table *vocabulary, dn_text_span *names)
{
    const dn_string_list *list = &vocabulary->names.list;
    for (size_t i = 0; i < vocabulary->ids.count; i++)
        names[vocabulary->ids.ids[i]] = dn_string_at(list, i);
    for (size_t i = 0; i < vocabulary->shadowed_ids.count; i++)
        names[vocabulary->shadowed_ids.ids[i]] =
            dn_string_at(list, (size_t)vocabulary->shadowed_entries.ids[i]);
}

void dn_token_table_free(dn_token_table *vocabulary)
{
    dn_string_set_free(&vocabulary->names);
    free(vocabulary->ids.ids);
    free(vocabulary->shadowed_ids.ids);
    free(vocabulary->shadowed_entries.ids);
}

dunlin_status dn_read_items(dn_text_span json, const char *list, const char brackets[2],
                            dunlin_status (*read)(dn_item_reader *), void *built,
                            dunlin_error *error)
{
    dn_item_reader reader = {list, built, {json.data, json.data + json.length}, .error = error};
    if (!dn_scan_symbol(&reader.scanner, brackets[0]))
        return dn_fail_field(error, list, "%s must be %s", list,
                             brackets[0] == '{' ? "an object" : "a list");
    dunlin_status status = DUNLIN_OK;
    for (; status == DUNLIN_OK && !dn_scan_symbol(&reader.scanner, brackets[1]); reader.index++) {
        dn_buffer_truncate(&reader.text, 0);
        status = reader.index == 0 || dn_scan_symbol(&reader.scanner, ',')
                     ? read(&reader)
                     : dn_fail_field(error, list, "%s is not valid JSON after item %zu", list,
                                     reader.index - 1);
    }
    dn_buffer_free(&reader.text);
    return status;
}

dunlin_status dn_fail_item(const dn_item_reader *reader, const char *problem)
{
    if (reader->text.failed)
        return dn_fail_memory(reader->error);
    dn_text_span text = dn_text_span_of(&reader->text);
    size_t shown = dn_utf8_valid_length(text.data, text.length < 60 ? text.length : 60);
    return dn_fail_field(reader->error, reader->list, "%s[%zu] (\"%.*s\") %s", reader->list,
                         reader->index, (int)shown, text.data, problem);
}

dunlin_status dn_check_item_text(const dn_item_reader *reader)
{
    dn_text_span text = dn_text_span_of(&reader->text);
    if (reader->text.failed || reader->scanner.saw_lone_surrogate ||
        dn_utf8_valid_length(text.data, text.length) < text.length)
        return dn_fail_item(reader, "is not valid UTF-8");
    return DUNLIN_OK;
}

static dunlin_status read_entry(dn_item_reader *reader)
{
    int32_t id;
    if (!dn_scan_string(&reader->scanner, &reader->text) || !dn_scan_symbol(&reader->scanner, ':'))
        return dn_fail_item(reader, "is not valid JSON");
    if (!dn_scan_number(&reader->scanner, DN_MAX_TOKEN_ID, &id))
        return dn_fail_item(reader, "must have an id from 0 to the limit of 4194303");
    DN_TRY(dn_check_item_text(reader));
    return dn_token_table_put(reader->built, dn_text_span_of(&reader->text), id) < 0
               ? dn_fail_memory(reader->error)
               : DUNLIN_OK;
}

dunlin_status dn_token_table_read(dn_text_span json, dn_token_table *vocabulary,
                                  dunlin_error *error)
{
    /* Only a guess, which saves rehashing. */
    size_t expected = dn_count_byte(json, ':');
    if (expected <= DN_MAX_TOKEN_ID && !dn_map_reserve(&vocabulary->names.by_hash, expected))
        return dn_fail_memory(error);
    return dn_read_items(json, "vocab", "{}", read_entry, vocabulary, error);
}

dunlin_status dn_token_table_read_lines(dn_text_span text, dn_token_table *vocabulary,
                                        dunlin_error *error)
{
    size_t start = 0;
    for (int32_t id = 0; start < text.length; id++) {
        const char *newline = memchr(text.data + start, '\n', text.length - start);
        size_t end = newline ? (size_t)(newline - text.data) : text.length;
        dn_text_span line = dn_subspan(text, start, end);
        if (id > DN_MAX_TOKEN_ID)
            return dn_fail(error, DUNLIN_ERROR_INVALID, "token ids pass the limit of %d",
                           DN_MAX_TOKEN_ID);
        if (dn_utf8_valid_length(line.data, line.length) < line.length)
            return dn_fail(error, DUNLIN_ERROR_INVALID, "line %d is not valid UTF-8", id + 1);
        line.length = dn_skip_whitespace_back(line, line.length);
        if (dn_token_table_put(vocabulary, line, id) < 0)
            return dn_fail_memory(error);
        start = end + 1;
    }
    return DUNLIN_OK;
}
