/* The input is tokenizer.json, tokenizer_config.json and a text, with a NUL after the first two.
 * A first part that starts with [ is vocab.txt. Any other that does not start as JSON does is
 * tiktoken.model, after a token for each byte. */
#include "base/utf8.h"
#include "fuzz.h"
#include "text/tokenizer.h"

#include <assert.h>
#include <limits.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *const names[] = {"tokenizer.json", "tokenizer_config.json", "tiktoken.model",
                                    "vocab.txt"};
static char folder[] = "/tmp/dunlin-fuzz-XXXXXX", paths[DN_COUNT(names)][PATH_MAX];

static void remove_folder(void)
{
    for (size_t i = 0; i < DN_COUNT(names); i++)
        unlink(paths[i]);
    rmdir(folder);
}

static void make_folder(void)
{
    if (!mkdtemp(folder) || atexit(remove_folder) != 0)
        abort();
    for (size_t i = 0; i < DN_COUNT(names); i++)
        snprintf(paths[i], sizeof paths[i], "%s/%s", folder, names[i]);
}

/* An empty part stands for a missing file. */
static void write_part(const char *path, const char *part, size_t length)
{
    if (length == 0)
        return;
    FILE *file = fopen(path, "wb");
    if (!file || fwrite(part, 1, length, file) != length || fclose(file) != 0)
        abort();
}

static void write_tiktoken(const char *path, const char *part, size_t length)
{
    dn_buffer text = {0};
    for (unsigned byte = 0; byte < 256; byte++) {
        unsigned char encoded[5];
        EVP_EncodeBlock(encoded, &(unsigned char){(unsigned char)byte}, 1);
        dn_buffer_printf(&text, "%s %u\n", (const char *)encoded, byte);
    }
    dn_buffer_append(&text, part, length);
    write_part(path, text.data, text.length);
    dn_buffer_free(&text);
}

static void check_stream(const dn_tokenizer *tokenizer, const int32_t *tokens, size_t count)
{
    size_t prompt = count / 3;
    dn_detokenizer stream = dn_detokenizer_start(tokenizer, count % 2, tokens, prompt);
    for (size_t i = prompt; i <= count; i++) {
        dn_buffer text = {0};
        if (i < count)
            dn_detokenizer_push(&stream, tokens[i], &text);
        else
            dn_detokenizer_flush(&stream, &text);
        assert(dn_utf8_valid_length(text.data, text.length) == text.length);
        dn_buffer_free(&text);
    }
}

static void exercise(const dn_tokenizer *tokenizer, const char *text, size_t length)
{
    int32_t *tokens;
    size_t count;
    if (dn_tokenize(tokenizer, text, dn_utf8_valid_length(text, length), true, &tokens, &count,
                    NULL) == DUNLIN_OK) {
        for (size_t i = 0; i < count; i++)
            assert((size_t)tokens[i] < dn_tokenizer_size(tokenizer));
        check_stream(tokenizer, tokens, count);
        free(tokens);
    }
    size_t valid = dn_utf8_valid_length(text, length);
    dn_text_input input = {.texts = {{text, valid}, {text, dn_utf8_valid_length(text, valid / 2)}},
                           .is_pair = true,
                           .add_special_tokens = true,
                           .max_tokens = length % 16,
                           .cut_left = length % 3};
    dn_tokenized pair;
    if (dn_tokenize_input(tokenizer, &input, &pair, NULL) == DUNLIN_OK) {
        assert(pair.type_1_start <= pair.count && pair.count <= pair.uncut_count);
        assert(input.max_tokens == 0 || pair.count <= input.max_tokens);
        for (size_t i = 0; i < pair.count; i++)
            assert((size_t)pair.tokens[i] < dn_tokenizer_size(tokenizer));
        free(pair.tokens);
    }
    /* Any ids at all, as a model may sample them. */
    int32_t arbitrary[64];
    count = length < DN_COUNT(arbitrary) ? length : DN_COUNT(arbitrary);
    for (size_t i = 0; i < count; i++)
        arbitrary[i] = (unsigned char)text[i] % 24 - 1;
    check_stream(tokenizer, arbitrary, count);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!paths[0][0])
        make_folder();
    const char *rest = (const char *)data;
    bool is_lines = size > 0 && *rest == '[', is_tiktoken = size > 0 && *rest != '{' && !is_lines;
    for (size_t i = 0; i < DN_COUNT(names); i++)
        unlink(paths[i]);
    for (size_t i = 0; i < 2; i++) {
        size_t length = strnlen(rest, size), used = length < size ? length + 1 : size;
        write_part(paths[i == 0 && is_lines ? 3 : i], rest, i == 0 && is_tiktoken ? 0 : length);
        if (i == 0 && is_tiktoken)
            write_tiktoken(paths[2], rest, length);
        rest += used;
        size -= used;
    }
    dn_tokenizer *tokenizer;
    dunlin_error error;
    if (dn_tokenizer_load(folder, &tokenizer, &error) == DUNLIN_OK)
        exercise(tokenizer, rest, size);
    dn_tokenizer_free(tokenizer);
    return 0;
}
