#include "text/tokenizer/models/wordpiece.h"

#include "base/utf8.h"

#include <stdlib.h>

static int32_t node_of(const dn_text_trie *trie, dn_text_span text)
{
    int32_t node = 0;
    for (size_t at = 0; at < text.length && node >= 0;)
        node = dn_text_trie_step(trie, node, text, &at).node;
    return node;
}

dunlin_status dn_wordpiece_read(dn_fields *fields, dn_token_table *vocabulary,
                                dn_wordpiece *wordpiece)
{
    wordpiece->vocabulary = vocabulary;
    wordpiece->longest_word =
        (size_t)dn_field_integer(fields, "max_input_chars_per_word", 100, 0, INT64_MAX);
    dn_text_span prefix = dn_field_step_text(fields, "continuing_subword_prefix");
    dn_token_table_read_options(fields, vocabulary);
    DN_TRY(fields->status);
    if (vocabulary->unknown_id < 0)
        return dn_fail_field(fields->error, "unk_token", "vocab lacks the unk_token, %.60s",
                             dn_json_shown(dn_json_get(fields->object, "unk_token")));
    DN_TRY(dn_token_table_index(vocabulary, &wordpiece->trie, fields->error));
    wordpiece->continuing_node = node_of(&wordpiece->trie, prefix);
    return DUNLIN_OK;
}

void dn_wordpiece_free(dn_wordpiece *wordpiece)
{
    free(wordpiece->trie.edges.slots);
}

/* The entry of the longest token from `node` on, or -1. Steps over it. */
static int32_t take_longest(const dn_text_trie *trie, int32_t node, dn_text_span word,
                            size_t *start)
{
    int32_t entry = -1;
    for (size_t at = *start; at < word.length && node >= 0;) {
        dn_text_trie_place place = dn_text_trie_step(trie, node, word, &at);
        node = place.node;
        if (place.value >= 0) {
            entry = place.value;
            *start = at;
        }
    }
    return entry;
}

dunlin_status dn_wordpiece_encode(const dn_wordpiece *wordpiece, dn_text_span word,
                                  dn_id_list *tokens, dunlin_error *error)
{
    const dn_token_table *vocabulary = wordpiece->vocabulary;
    size_t before = tokens->count;
    bool known = word.length <= wordpiece->longest_word ||
                 dn_utf8_count_characters(word.data, word.length) <= wordpiece->longest_word;
    for (size_t at = 0; at < word.length && known;) {
        DN_TRY(dn_poll_interrupt(tokens->count, error));
        int32_t entry =
            take_longest(&wordpiece->trie, at ? wordpiece->continuing_node : 0, word, &at);
        known = entry >= 0;
        if (known && !dn_id_list_append(tokens, &vocabulary->ids.ids[entry], 1))
            return dn_fail_memory(error);
    }
    if (known)
        return DUNLIN_OK;
    tokens->count = before;
    return dn_id_list_append(tokens, &vocabulary->unknown_id, 1) ? DUNLIN_OK
                                                                 : dn_fail_memory(error);
}
