/* Builds the BPE model's tables from tokenizer.json. */
#include "text/tokenizer/models/bpe.h"

#include "base/utf8.h"
#include "text/tokenizer/models/scanner.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct {
    dn_bpe *bpe;
    dn_scanner scanner;
    dn_buffer text; /* of the item being read */
    size_t index;
    dunlin_error *error;
} item_reader;

static dunlin_status fail_item(const item_reader *reader, const char *list, const char *problem)
{
    if (reader->text.failed)
        return dn_fail_memory(reader->error);
    dn_text_span text = dn_text_span_of(&reader->text);
    size_t shown = dn_utf8_valid_length(text.data, text.length < 60 ? text.length : 60);
    return dn_fail_field(reader->error, list, "%s[%zu] (\"%.*s\") %s", list, reader->index,
                         (int)shown, text.data, problem);
}

static dunlin_status read_entry(item_reader *reader)
{
    dn_bpe *bpe = reader->bpe;
    int32_t id;
    if (!dn_scan_string(&reader->scanner, &reader->text) || !dn_scan_symbol(&reader->scanner, ':'))
        return fail_item(reader, "vocab", "is not valid JSON");
    if (!dn_scan_number(&reader->scanner, DN_MAX_TOKEN_ID, &id))
        return fail_item(reader, "vocab", "must have an id from 0 to the limit of 4194303");
    dn_text_span name = dn_text_span_of(&reader->text);
    if (reader->text.failed || reader->scanner.saw_lone_surrogate ||
        dn_utf8_valid_length(name.data, name.length) < name.length)
        return fail_item(reader, "vocab", "is not valid UTF-8");
    int32_t entry = dn_string_set_add(&bpe->names, name);
    if (entry >= 0 && (size_t)entry < bpe->ids.count)
        bpe->ids.ids[entry] = id;
    else if (entry < 0 || !dn_id_list_append(&bpe->ids, &id, 1))
        return dn_fail_memory(reader->error);
    return DUNLIN_OK;
}

/* Reads "left right" or ["left", "right"] as the former, and gives the offset of its space. */
static bool scan_merge(dn_scanner *scanner, dn_buffer *text, size_t *middle)
{
    if (dn_scan_symbol(scanner, '[')) {
        if (!dn_scan_string(scanner, text) || !dn_scan_symbol(scanner, ','))
            return false;
        *middle = text->length;
        dn_buffer_append_byte(text, ' ');
        return dn_scan_string(scanner, text) && dn_scan_symbol(scanner, ']') && !text->failed;
    }
    if (!dn_scan_string(scanner, text) || text->failed)
        return false;
    const char *space = memchr(text->data, ' ', text->length);
    *middle = space ? (size_t)(space - text->data) : 0;
    return space && space == memrchr(text->data, ' ', text->length);
}

bool dn_bpe_add_merge(dn_bpe *bpe, int32_t left, int32_t right, int32_t rank, int32_t merged)
{
    size_t seam = dn_bpe_seam(bpe, left, right);
    bpe->seams[seam / 8] |= 1 << seam % 8;
    return dn_map_put(&bpe->merges, dn_pair_key(left, right), rank, merged);
}

static dunlin_status read_merge(item_reader *reader)
{
    dn_bpe *bpe = reader->bpe;
    dn_buffer *text = &reader->text;
    size_t middle = 0;
    bool is_pair = scan_merge(&reader->scanner, text, &middle);
    /* Files converted from merges.txt may keep its first line. */
    if (reader->index == 0 &&
        dn_text_span_starts_with(dn_text_span_of(text), (dn_text_span){"#version", 8}))
        return DUNLIN_OK;
    if (!is_pair)
        return fail_item(reader, "merges", "must be a pair, or two tokens with one space between");
    dn_text_span both = dn_text_span_of(text);
    int32_t left = dn_string_set_find(&bpe->names, dn_subspan(both, 0, middle));
    int32_t right = dn_string_set_find(&bpe->names, dn_subspan(both, middle + 1, both.length));
    if (left < 0 || right < 0)
        return fail_item(reader, "merges", "joins a token that is not in vocab");
    memmove(text->data + middle, text->data + middle + 1, text->length - middle - 1);
    dn_buffer_truncate(text, text->length - 1);
    int32_t merged = dn_string_set_find(&bpe->names, dn_text_span_of(text));
    if (merged < 0)
        return fail_item(reader, "merges", "makes a token that is not in vocab");
    if (!dn_bpe_add_merge(bpe, left, right, (int32_t)reader->index, merged))
        return dn_fail_memory(reader->error);
    return DUNLIN_OK;
}

static dunlin_status read_items(item_reader *reader, dn_text_span json, const char *name,
                                const char brackets[2], dunlin_status (*read)(item_reader *))
{
    reader->scanner = (dn_scanner){.at = json.data, .end = json.data + json.length};
    if (!dn_scan_symbol(&reader->scanner, brackets[0]))
        return dn_fail_field(reader->error, name, "%s must be %s", name,
                             brackets[0] == '{' ? "an object" : "a list");
    for (reader->index = 0; !dn_scan_symbol(&reader->scanner, brackets[1]); reader->index++) {
        dn_buffer_truncate(&reader->text, 0);
        if (reader->index > 0 && !dn_scan_symbol(&reader->scanner, ','))
            return dn_fail_field(reader->error, name, "%s is not valid JSON after item %zu", name,
                                 reader->index - 1);
        DN_TRY(read(reader));
    }
    return DUNLIN_OK;
}

static void refuse_variants(dn_fields *fields)
{
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    /* Old files leave the type out; only BPE has merges. */
    bool has_merges = dn_json_get(fields->object, "merges") != NULL;
    const char *type = dn_field_string(fields, "type", has_merges ? "BPE" : NULL);
    if (!type)
        dn_fields_refuse(fields, "a model without merges");
    else if (strcmp(type, "BPE") != 0)
        dn_fields_refuse(fields, "type %.60s", type);
    if (dn_field_number(fields, "dropout", 0, 0, 1) > 0)
        dn_fields_refuse(fields, "dropout");
    for (size_t i = 0; i < DN_COUNT(affixes); i++)
        if (*dn_field_string(fields, affixes[i], ""))
            dn_fields_refuse(fields, "%s", affixes[i]);
}

void dn_bpe_read_options(dn_fields *fields, dn_bpe *bpe)
{
    bpe->fuse_unknown = dn_field_bool(fields, "fuse_unk", false);
    bpe->ignore_merges = dn_field_bool(fields, "ignore_merges", false);
    json_object *unknown = dn_json_get(fields->object, "unk_token");
    bpe->has_unknown = unknown != NULL;
    bpe->unknown =
        unknown ? dn_string_set_find(&bpe->names, dn_value_span(fields, "unk_token", unknown)) : -1;

    bool byte_fallback = dn_field_bool(fields, "byte_fallback", false);
    for (unsigned byte = 0; byte < DN_COUNT(bpe->of_byte); byte++) {
        char name[8];
        snprintf(name, sizeof name, "<0x%02X>", byte);
        bpe->of_byte[byte] =
            byte_fallback ? dn_string_set_find(&bpe->names, (dn_text_span){name, 6}) : -1;
    }
    dn_buffer character = {0};
    for (int32_t code = 0; code < DN_SMALL_CHARACTERS; code++) {
        dn_buffer_truncate(&character, 0);
        dn_append_character(&character, code);
        bpe->of_character[code] = dn_string_set_find(&bpe->names, dn_text_span_of(&character));
    }
    if (character.failed)
        dn_fields_fail_memory(fields);
    dn_buffer_free(&character);
}

dunlin_status dn_bpe_read(const json_object *model, dn_text_span vocab, dn_text_span merges,
                          dn_bpe *bpe, dunlin_error *error)
{
    dn_fields fields = {.object = model, .error = error};
    item_reader reader = {.bpe = bpe, .error = error};
    refuse_variants(&fields);
    /* Only a guess, which saves rehashing: there are about as many merges as tokens. */
    size_t expected = dn_count_byte(vocab, ':');
    if (expected <= DN_MAX_TOKEN_ID &&
        !(dn_map_reserve(&bpe->names.by_hash, expected) && dn_map_reserve(&bpe->merges, expected)))
        dn_fields_fail_memory(&fields);
    if (fields.status == DUNLIN_OK)
        fields.status = read_items(&reader, vocab, "vocab", "{}", read_entry);
    if (fields.status == DUNLIN_OK)
        fields.status = read_items(&reader, merges, "merges", "[]", read_merge);
    dn_buffer_free(&reader.text);
    dn_bpe_read_options(&fields, bpe);
    if (fields.status != DUNLIN_OK)
        dn_error_prefix(error, "model");
    return fields.status;
}

void dn_bpe_free(dn_bpe *bpe)
{
    dn_string_set_free(&bpe->names);
    free(bpe->ids.ids);
    free(bpe->merges.slots);
}
