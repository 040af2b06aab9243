/* BPE, WordPiece and Unigram tokenizers, with the ids of the `tokenizers` library. A loaded
 * tokenizer is immutable, so any number of threads may use it at once. */
#ifndef DUNLIN_TEXT_TOKENIZER_H
#define DUNLIN_TEXT_TOKENIZER_H

#include "base/span.h"

typedef struct dn_tokenizer dn_tokenizer;

bool dn_has_tokenizer(const char *folder);
/* Reads tokenizer.json, or else tiktoken.model or vocab.txt, and where present
 * tokenizer_config.json and special_tokens_map.json. */
dunlin_status dn_tokenizer_load(const char *folder, dn_tokenizer **tokenizer, dunlin_error *error);
void dn_tokenizer_free(dn_tokenizer *tokenizer);

/* One more than the largest id. */
size_t dn_tokenizer_size(const dn_tokenizer *tokenizer);
/* The id of the configured eos_token, or -1. */
int32_t dn_tokenizer_eos(const dn_tokenizer *tokenizer);
/* How many of the first tokens are those that the tokenizer puts before a text, or else its
 * bos_token, which a chat template may write instead. */
size_t dn_tokenizer_count_opening(const dn_tokenizer *tokenizer, const int32_t *tokens,
                                  size_t count);
/* The bytes that a token adds in mid-text. Empty for an unknown id. */
const char *dn_token_bytes(const dn_tokenizer *tokenizer, int32_t token, size_t *length);

bool dn_token_is_special(const dn_tokenizer *tokenizer, int32_t token);

/* Invalid UTF-8 is an error that gives its offset. Release *tokens with free(). */
dunlin_status dn_tokenize(const dn_tokenizer *tokenizer, const char *text, size_t length,
                          bool add_special_tokens, int32_t **tokens, size_t *count,
                          dunlin_error *error);

/* What an encoder reads: one text, or two under the tokenizer's template for pairs. */
typedef struct {
    dn_text_span texts[2];
    bool is_pair;
    bool add_special_tokens;
    bool lowercase; /* before the normalizer, as sentence-transformers' do_lower_case does */
    /* Unless 0, tokens are taken from the longer text until this many are left, as by the library's
     * longest_first. The template's own tokens stay, and a limit below their number is an error. */
    size_t max_tokens;
    bool cut_left;         /* the texts lose their starts, not their ends */
    size_t max_of_text[2]; /* unless 0, a text first loses its end beyond this many tokens */
} dn_text_input;

typedef struct {
    int32_t *tokens; /* release with free() */
    size_t count;
    size_t type_1_start; /* the tokens from here on have type 1; `count` if none has */
    size_t uncut_count;  /* what `count` would be without max_tokens */
} dn_tokenized;

/* The shorter text keeps up to half of the room, and the other has the rest. */
void dn_cut_longest_first(size_t counts[2], size_t room);

/* On failure `result` is {0}. */
dunlin_status dn_tokenize_input(const dn_tokenizer *tokenizer, const dn_text_input *input,
                                dn_tokenized *result, dunlin_error *error);

/* Turns tokens into text one at a time, emitting whole characters only. It owns no memory. */
typedef struct {
    const dn_tokenizer *tokenizer;
    bool skip_special_tokens;
    bool at_start; /* where some decoders drop a leading space */
    char partial[4];
    size_t partial_length;
} dn_detokenizer;

/* The text continues that of `prompt`, which may be empty, so a leading space survives. */
dn_detokenizer dn_detokenizer_start(const dn_tokenizer *tokenizer, bool skip_special_tokens,
                                    const int32_t *prompt, size_t count);
/* Unknown ids add nothing. */
void dn_detokenizer_push(dn_detokenizer *detokenizer, int32_t token, dn_buffer *text);
/* Ends the text: an unfinished character becomes U+FFFD. */
void dn_detokenizer_flush(dn_detokenizer *detokenizer, dn_buffer *text);

#endif
