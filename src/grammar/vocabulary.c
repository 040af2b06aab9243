#include "grammar/vocabulary.h"

#include "base/spare_time.h"

#include "grammar/spelling.h"

#include <stdlib.h>
#include <utf8proc.h>

/* 0 unless the token is plain. */
static size_t plain_characters(const dn_token_text *token)
{
    size_t count = 0;
    for (size_t at = 0; at < token->length; count++) {
        int32_t character;
        utf8proc_ssize_t size = utf8proc_iterate(
            (const uint8_t *)token->bytes + at, (utf8proc_ssize_t)(token->length - at), &character);
        if (size <= 0 || !dn_is_plain_character((uint32_t)character))
            return 0;
        at += (size_t)size;
    }
    return count <= DN_LONGEST_PLAIN ? count : 0;
}

static int by_bytes(const void *left, const void *right)
{
    const dn_token_text *a = left, *b = right;
    dn_give_way();
    int order = memcmp(a->bytes, b->bytes, dn_min(a->length, b->length));
    return order ? order : (a->length > b->length) - (a->length < b->length);
}

static bool build_trie(dn_trie *trie, dn_token_text *tokens, size_t count)
{
    size_t bytes = 1, depth = 0, open[DN_LONGEST_TOKEN];
    for (size_t i = 0; i < count; i++)
        bytes += tokens[i].length;
    trie->nodes = calloc(bytes, sizeof *trie->nodes);
    if (!trie->nodes)
        return false;
    qsort(tokens, count, sizeof *tokens, by_bytes);
    for (const dn_token_text *token = tokens; token < tokens + count; token++) {
        dn_give_way();
        /* A second token of the same bytes gets a last node of its own. */
        size_t shared = 0;
        while (shared < dn_min(depth, token->length - 1) &&
               token[-1].bytes[shared] == token->bytes[shared])
            shared++;
        while (depth > shared)
            trie->nodes[open[--depth]].end = (uint32_t)trie->count;
        for (; depth < token->length; depth++) {
            open[depth] = trie->count;
            trie->nodes[trie->count++] =
                (dn_trie_node){0, depth + 1 == token->length ? token->id : -1, (uint16_t)depth,
                               (uint8_t)token->bytes[depth]};
        }
    }
    while (depth > 0)
        trie->nodes[open[--depth]].end = (uint32_t)trie->count;
    return true;
}

/* `sorted` gets the plain tokens from its start, and the others from its end. */
static bool sort_out(dn_vocabulary *vocabulary, dn_token_text *sorted)
{
    size_t plain = 0, others = vocabulary->count, words = vocabulary->mask_words;
    for (const dn_token_text *token = vocabulary->tokens;
         token < vocabulary->tokens + vocabulary->count; token++) {
        if (token->length == 0 || token->length > DN_LONGEST_TOKEN)
            continue;
        dn_give_way();
        size_t characters = plain_characters(token);
        if (token->is_special) {
            vocabulary->special[vocabulary->special_count++] = token->id;
        } else if (characters) {
            sorted[plain++] = *token;
            dn_mask_allow(vocabulary->plain_masks + characters * words, (size_t)token->id);
        } else {
            sorted[--others] = *token;
        }
    }
    for (size_t i = words; i < (DN_LONGEST_PLAIN + 1) * words; i++)
        vocabulary->plain_masks[i] |= vocabulary->plain_masks[i - words];
    return build_trie(&vocabulary->plain, sorted, plain) &&
           build_trie(&vocabulary->others, sorted + others, vocabulary->count - others);
}

dunlin_status dn_vocabulary_init(dn_vocabulary *vocabulary, dn_token_text *tokens, size_t count,
                                 dunlin_error *error)
{
    *vocabulary = (dn_vocabulary){tokens, count, dn_divide_up(count, 64)};
    vocabulary->special = calloc(count, sizeof *vocabulary->special);
    vocabulary->plain_masks =
        calloc((DN_LONGEST_PLAIN + 1) * vocabulary->mask_words, sizeof(uint64_t));
    dn_token_text *sorted = calloc(count, sizeof *sorted);
    bool built =
        vocabulary->special && vocabulary->plain_masks && sorted && sort_out(vocabulary, sorted);
    free(sorted);
    return built ? DUNLIN_OK : dn_fail_memory(error);
}

void dn_vocabulary_free(dn_vocabulary *vocabulary)
{
    free(vocabulary->tokens);
    free(vocabulary->special);
    free(vocabulary->plain.nodes);
    free(vocabulary->others.nodes);
    free(vocabulary->plain_masks);
    *vocabulary = (dn_vocabulary){0};
}
