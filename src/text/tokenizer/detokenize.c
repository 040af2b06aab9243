/* Tokens to text, one token at a time and in whole characters. */
#include "text/tokenizer/parts.h"

#include "base/utf8.h"

static dn_token_kind kind_of(const dn_token_decoder *decoder, int32_t token)
{
    return token >= 0 && (size_t)token < decoder->size ? decoder->kinds[token] : DN_TOKEN_UNUSED;
}

const char *dn_token_bytes(const dn_tokenizer *tokenizer, int32_t token, size_t *length)
{
    dn_text_span bytes = {"", 0};
    if (kind_of(&tokenizer->decoder, token) != DN_TOKEN_UNUSED)
        bytes = dn_string_at(&tokenizer->decoder.bytes, (size_t)token);
    *length = bytes.length;
    return bytes.data;
}

bool dn_token_is_special(const dn_tokenizer *tokenizer, int32_t token)
{
    return kind_of(&tokenizer->decoder, token) == DN_TOKEN_SPECIAL;
}

dn_detokenizer dn_detokenizer_start(const dn_tokenizer *tokenizer, bool skip_special_tokens,
                                    const int32_t *prompt, size_t count)
{
    dn_detokenizer detokenizer = {
        .tokenizer = tokenizer, .skip_special_tokens = skip_special_tokens, .at_start = true};
    dn_buffer discarded = {.failed = true}; /* which ignores appends */
    for (size_t i = 0; i < count; i++)
        dn_detokenizer_push(&detokenizer, prompt[i], &discarded);
    return detokenizer;
}

/* Feeds the unfinished character until it is whole or broken. Gives how many bytes that took. */
static size_t continue_partial(dn_detokenizer *detokenizer, dn_text_span bytes, dn_buffer *text)
{
    char *partial = detokenizer->partial;
    size_t used = 0;
    while (detokenizer->partial_length > 0 && used < bytes.length) {
        size_t length = detokenizer->partial_length + 1;
        partial[length - 1] = bytes.data[used];
        if (dn_utf8_valid_length(partial, length) == length) {
            dn_buffer_append(text, partial, length);
            detokenizer->partial_length = 0;
        } else if (dn_utf8_incomplete_tail(partial, length) == length) {
            detokenizer->partial_length = length;
        } else {
            dn_detokenizer_flush(detokenizer, text);
            break;
        }
        used++;
    }
    return used;
}

void dn_detokenizer_push(dn_detokenizer *detokenizer, int32_t token, dn_buffer *text)
{
    const dn_token_decoder *decoder = &detokenizer->tokenizer->decoder;
    dn_token_kind kind = kind_of(decoder, token);
    if (kind == DN_TOKEN_UNUSED || (kind == DN_TOKEN_SPECIAL && detokenizer->skip_special_tokens))
        return;
    dn_text_span bytes = dn_string_at(&decoder->bytes, (size_t)token);
    if (bytes.length == 0 && decoder->opens_at_first_byte)
        return;
    if (detokenizer->at_start && decoder->opening_bytes.count > 0)
        bytes = dn_string_at(&decoder->opening_bytes, (size_t)token);
    detokenizer->at_start = false;

    bytes = dn_subspan(bytes, continue_partial(detokenizer, bytes, text), bytes.length);
    if (bytes.length == 0)
        return;
    size_t tail = dn_utf8_incomplete_tail(bytes.data, bytes.length);
    dn_utf8_append_lossy(text, bytes.data, bytes.length - tail);
    memcpy(detokenizer->partial, bytes.data + bytes.length - tail, tail);
    detokenizer->partial_length = tail;
}

void dn_detokenizer_flush(dn_detokenizer *detokenizer, dn_buffer *text)
{
    size_t count = detokenizer->partial_length;
    if (count > 1 && !detokenizer->tokenizer->decoder.replaces_each_byte)
        count = 1;
    for (size_t i = 0; i < count; i++)
        dn_buffer_append_text(text, DN_REPLACEMENT_CHARACTER);
    detokenizer->partial_length = 0;
}
