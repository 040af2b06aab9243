/* Builds the BPE model's tables from tokenizer.json. */
#include "text/tokenizer/models/bpe.h"

#include <stdlib.h>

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

static dunlin_status read_merge(dn_item_reader *reader)
{
    dn_bpe *bpe = reader->built;
    dn_buffer *text = &reader->text;
    size_t middle = 0;
    bool is_pair = scan_merge(&reader->scanner, text, &middle);
    /* Files converted from merges.txt may keep its first line. */
    if (reader->index == 0 &&
        dn_text_span_starts_with(dn_text_span_of(text), (dn_text_span){"#version", 8}))
        return DUNLIN_OK;
    if (!is_pair)
        return dn_fail_item(reader, "must be a pair, or two tokens with one space between");
    dn_text_span both = dn_text_span_of(text);
    int32_t left = dn_string_set_find(&bpe->vocabulary->names, dn_subspan(both, 0, middle));
    int32_t right =
        dn_string_set_find(&bpe->vocabulary->names, dn_subspan(both, middle + 1, both.length));
    if (left < 0 || right < 0)
        return dn_fail_item(reader, "joins a token that is not in vocab");
    memmove(text->data + middle, text->data + middle + 1, text->length - middle - 1);
    dn_buffer_truncate(text, text->length - 1);
    int32_t merged = dn_string_set_find(&bpe->vocabulary->names, dn_text_span_of(text));
    if (merged < 0)
        return dn_fail_item(reader, "makes a token that is not in vocab");
    if (!dn_bpe_add_merge(bpe, left, right, (int32_t)reader->index, merged))
        return dn_fail_memory(reader->error);
    return DUNLIN_OK;
}

static void refuse_variants(dn_fields *fields)
{
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    if (dn_field_number(fields, "dropout", 0, 0, 1) > 0)
        dn_fields_refuse(fields, "dropout");
    for (size_t i = 0; i < DN_COUNT(affixes); i++)
        if (*dn_field_string(fields, affixes[i], ""))
            dn_fields_refuse(fields, "%s", affixes[i]);
}

void dn_bpe_read_options(dn_fields *fields, dn_token_table *vocabulary, dn_bpe *bpe)
{
    bpe->vocabulary = vocabulary;
    dn_token_table_read_options(fields, vocabulary);
    bpe->fuse_unknown = dn_field_bool(fields, "fuse_unk", false);
    bpe->ignore_merges = dn_field_bool(fields, "ignore_merges", false);
    json_object *unknown = dn_json_get(fields->object, "unk_token");
    bpe->has_unknown = unknown != NULL;
    bpe->unknown = unknown ? dn_string_set_find(&bpe->vocabulary->names,
                                                dn_value_span(fields, "unk_token", unknown))
                           : -1;
    dn_buffer character = {0};
    for (int32_t code = 0; code < DN_SMALL_CHARACTERS; code++) {
        dn_buffer_truncate(&character, 0);
        dn_append_character(&character, code);
        bpe->of_character[code] =
            dn_string_set_find(&bpe->vocabulary->names, dn_text_span_of(&character));
    }
    if (character.failed)
        dn_fields_fail_memory(fields);
    dn_buffer_free(&character);
}

dunlin_status dn_bpe_read(dn_fields *fields, dn_text_span vocab, dn_text_span merges,
                          dn_token_table *vocabulary, dn_bpe *bpe)
{
    refuse_variants(fields);
    DN_TRY(fields->status);
    DN_TRY(dn_token_table_read(vocab, vocabulary, fields->error));
    dn_bpe_read_options(fields, vocabulary, bpe);
    DN_TRY(fields->status);
    /* Only a guess, which saves rehashing: there are about as many merges as tokens. */
    if (!dn_map_reserve(&bpe->merges, vocabulary->ids.count))
        return dn_fail_memory(fields->error);
    return dn_read_items(merges, "merges", "[]", read_merge, bpe, fields->error);
}

void dn_bpe_free(dn_bpe *bpe)
{
    free(bpe->merges.slots);
}
