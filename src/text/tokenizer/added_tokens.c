#include "text/tokenizer/added_tokens.h"

#include "base/spare_time.h"

#include <stdlib.h>

void dn_added_tokens_put(dn_fields *fields, dn_added_tokens *added,
                         const dn_token_table *vocabulary, dn_text_span content,
                         dn_added_token flags)
{
    if (content.length > DN_MAX_ADDED_TOKEN_BYTES)
        dn_fields_fail(fields, "content", "an added token is longer than the limit of %d bytes",
                       DN_MAX_ADDED_TOKEN_BYTES);
    if (dn_token_table_size(vocabulary) + added->new_count > DN_MAX_TOKEN_ID)
        dn_fields_fail(fields, "id", "token ids pass the limit of %d", DN_MAX_TOKEN_ID);
    if (fields->status != DUNLIN_OK || content.length == 0)
        return;
    size_t count = added->contents.list.count;
    int32_t index = dn_reserve(&added->tokens, &added->capacity, count + 1, sizeof flags)
                        ? dn_string_set_add(&added->contents, content)
                        : -1;
    if (index < 0) {
        dn_fields_fail_memory(fields);
        return;
    }
    if ((size_t)index < count) {
        flags.id = added->tokens[index].id;
        flags.special = flags.special || added->tokens[index].special;
    } else {
        int32_t entry = dn_string_set_find(&vocabulary->names, content);
        flags.id = entry >= 0 ? vocabulary->ids.ids[entry]
                              : (int32_t)(dn_token_table_size(vocabulary) + added->new_count++);
    }
    added->tokens[index] = flags;
}

static bool trie_add(dn_added_trie *trie, dn_text_span text, int32_t index)
{
    if (text.length > 0)
        trie->starts_token[(unsigned char)text.data[0]] = true;
    return dn_text_trie_add(&trie->indices, text, index);
}

dunlin_status dn_added_tokens_finish(dn_added_tokens *added, const dn_normalizer *normalizer,
                                     dunlin_error *error)
{
    enum { MAX_TOTAL_BYTES = 16 << 20 };
    dn_matcher matcher = {0};
    dn_buffer scratch[2] = {{0}};
    dunlin_status status = DUNLIN_OK;
    for (size_t i = 0; i < added->contents.list.count && status == DUNLIN_OK; i++) {
        dn_piece form = {.text = dn_string_at(&added->contents.list, i)};
        dn_added_trie *trie = added->tokens[i].normalized ? &added->normalized : &added->raw;
        if (added->tokens[i].normalized)
            status = dn_normalize(normalizer, &matcher, scratch, &form, error);
        if (status == DUNLIN_OK && added->forms.bytes.length > MAX_TOTAL_BYTES)
            status = dn_fail(error, DUNLIN_ERROR_INVALID,
                             "the added tokens are longer in all than the limit of 16 MB");
        if (status == DUNLIN_OK &&
            !(dn_string_list_append(&added->forms, form.text) &&
              trie_add(trie, form.text, (int32_t)i) &&
              trie_add(&added->spelled, dn_string_at(&added->contents.list, i), (int32_t)i)))
            status = dn_fail_memory(error);
    }
    dn_buffer_free(&scratch[0]);
    dn_buffer_free(&scratch[1]);
    dn_matcher_free(&matcher);
    return status;
}

void dn_added_tokens_free(dn_added_tokens *added)
{
    dn_string_set_free(&added->contents);
    free(added->tokens);
    dn_string_list_free(&added->forms);
    free(added->raw.indices.edges.slots);
    free(added->spelled.indices.edges.slots);
    free(added->normalized.indices.edges.slots);
}

/* The longest token at `start`, or NULL. Matching goes on after it, or one byte further. */
static const dn_added_token *match_at(dn_added_search *search, size_t start)
{
    const dn_added_token *token = NULL;
    search->at = start + 1;
    if (!search->trie->starts_token[(unsigned char)search->text.data[start]])
        return NULL;
    dn_text_trie_place place = {0};
    dn_added_filter filter = search->filter;
    for (size_t at = start; at < search->text.length && place.node >= 0;) {
        place = dn_text_trie_step(&search->trie->indices, place.node, search->text, &at);
        if (place.value >= 0 &&
            (!filter.accepts || filter.accepts(filter.user, place.value, start, at))) {
            token = &search->added->tokens[place.value];
            search->at = at;
        }
    }
    return token;
}

static bool touches_word(dn_text_span text, size_t start, size_t end)
{
    return (start > 0 && dn_is_word_character(dn_previous_character(text, &start))) ||
           (end < text.length && dn_is_word_character(dn_next_character(text, &end)));
}

/* Remembers its answer: tokens made of whitespace would otherwise scan the same run many times. */
static size_t end_of_whitespace(dn_added_search *search, size_t from)
{
    if (from > search->blank_until)
        search->blank_until = dn_skip_whitespace(search->text, from);
    return search->blank_until;
}

int32_t dn_next_added_token(dn_added_search *search, dn_text_span *before)
{
    dn_text_span text = search->text;
    size_t from = search->consumed;
    while (search->at < text.length) {
        size_t start = search->at;
        dn_give_way_at(start);
        const dn_added_token *token = match_at(search, start);
        if (!token || (token->single_word && touches_word(text, start, search->at)))
            continue;
        size_t end = token->rstrip ? end_of_whitespace(search, search->at) : search->at;
        /* The last token may have swallowed the whitespace in which this one lies. */
        if (token->lstrip && end <= from)
            continue;
        *before = dn_subspan(text, from, start > from ? start : from);
        if (token->lstrip)
            before->length = dn_skip_whitespace_back(*before, before->length);
        search->consumed = end;
        return token->id;
    }
    *before = dn_subspan(text, from, text.length);
    return -1;
}
