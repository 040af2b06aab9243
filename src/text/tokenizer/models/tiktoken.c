#include "text/tokenizer/models/tiktoken.h"

#include "base/words.h"

#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>

#define CLASSES "tokenization_kimi.TikTokenTokenizer|tokenization_moonshot.TikTokenTokenizer"

/* The class's pattern, as the text of a JSON string. */
#define LEAD "[^\\\\r\\\\n\\\\p{L}\\\\p{N}]?"
#define UPPER "[\\\\p{Lu}\\\\p{Lt}\\\\p{Lm}\\\\p{Lo}\\\\p{M}&&[^\\\\p{Han}]]"
#define LOWER "[\\\\p{Ll}\\\\p{Lm}\\\\p{Lo}\\\\p{M}&&[^\\\\p{Han}]]"
#define ENDING "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
#define WORDS LEAD UPPER "*" LOWER "+" ENDING "|" LEAD UPPER "+" LOWER "*" ENDING
#define PATTERN                                                                                    \
    "[\\\\p{Han}]+|" WORDS "|\\\\p{N}{1,3}| ?[^\\\\s\\\\p{L}\\\\p{N}]+[\\\\r\\\\n]*|"              \
    "\\\\s*[\\\\r\\\\n]+|\\\\s+(?!\\\\S)|\\\\s+"

static const char sections[] =
    "{\"model\": {\"ignore_merges\": true}, \"decoder\": {\"type\": \"ByteLevel\"},"
    " \"pre_tokenizer\": {\"type\": \"Sequence\", \"pretokenizers\": ["
    "{\"type\": \"Split\", \"behavior\": \"Isolated\", \"pattern\": {\"Regex\": \"" PATTERN "\"}},"
    "{\"type\": \"ByteLevel\", \"add_prefix_space\": false, \"use_regex\": false}]}}";

enum { RESERVED_TOKENS = 256, LONGEST_PIECE = 400000, LONGEST_RUN = 25000 };
enum { MAX_TOKEN_BYTES = 1024, MAX_ENCODED_BYTES = (MAX_TOKEN_BYTES + 2) / 3 * 4 };

static dunlin_status check_class(const char *folder, const json_object *config, dunlin_error *error)
{
    json_object *classes = dn_json_get(dn_json_get(config, "auto_map"), "AutoTokenizer");
    json_object *first = dn_json_length(classes) ? json_object_array_get_idx(classes, 0) : classes;
    const char *name =
        json_object_is_type(first, json_type_string) ? json_object_get_string(first) : NULL;
    bool known = false;
    if (name) {
        const char *repository_end = strstr(name, "--");
        known = dn_among(CLASSES, repository_end ? repository_end + 2 : name);
    } else {
        json_object *model;
        DN_TRY(dn_json_load_optional(folder, "config.json", &model, error));
        const char *type = dn_json_text(model, "model_type");
        name = dn_json_text(config, "tokenizer_class");
        known = type && name && dn_among("kimi_k2", type) && dn_among("TikTokenTokenizer", name);
        json_object_put(model);
    }
    if (known)
        return DUNLIN_OK;
    return dn_fail(error, DUNLIN_ERROR_UNSUPPORTED,
                   "%s/" DN_TIKTOKEN_FILE " does not hold the pattern that splits text, and the "
                   "class in tokenizer_config.json (%.100s) is not supported; Dunlin knows "
                   "tokenization_kimi.TikTokenTokenizer and tokenization_moonshot's",
                   folder, name ? name : "none");
}

/* Appends the byte-level name of a token given in base64. */
static bool spell_token(dn_text_span encoded, dn_buffer *name)
{
    unsigned char bytes[MAX_ENCODED_BYTES / 4 * 3];
    if (encoded.length == 0 || encoded.length % 4 || encoded.length > MAX_ENCODED_BYTES)
        return false;
    int count = EVP_DecodeBlock(bytes, (const unsigned char *)encoded.data, (int)encoded.length);
    /* OpenSSL gives zeros for the padding. */
    count -= (encoded.data[encoded.length - 1] == '=') + (encoded.data[encoded.length - 2] == '=');
    if (count <= 0 || count > MAX_TOKEN_BYTES)
        return false;
    dn_append_byte_spelling(name, (dn_text_span){(const char *)bytes, (size_t)count});
    return true;
}

/* Reads "base64 rank", or a blank line. A NUL follows the text that `line` lies in. */
static dunlin_status read_line(dn_token_table *vocabulary, dn_text_span line, dn_buffer *name,
                               dunlin_error *error)
{
    while (line.length && strchr("\r \t", line.data[line.length - 1]))
        line.length--;
    if (line.length == 0)
        return DUNLIN_OK;
    const char *space = memchr(line.data, ' ', line.length);
    char *end = NULL;
    long rank = space ? strtol(space, &end, 10) : -1;
    dn_buffer_truncate(name, 0);
    if (rank < 0 || rank > DN_MAX_TOKEN_ID || end != line.data + line.length ||
        !spell_token(dn_subspan(line, 0, (size_t)(space - line.data)), name))
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "expected a token of up to %d bytes in base64, a space, and a rank up to %d",
                       MAX_TOKEN_BYTES, DN_MAX_TOKEN_ID);
    size_t count = vocabulary->ids.count;
    if (name->failed || dn_token_table_put(vocabulary, dn_text_span_of(name), (int32_t)rank) < 0)
        return dn_fail_memory(error);
    if (vocabulary->ids.count == count)
        return dn_fail(error, DUNLIN_ERROR_INVALID, "this token has a rank already");
    return DUNLIN_OK;
}

static dunlin_status read_lines(dn_token_table *vocabulary, dn_text_span text, dunlin_error *error)
{
    static const char pointer[] = "version https://git-lfs";
    if (dn_text_span_starts_with(text, (dn_text_span){pointer, sizeof pointer - 1}))
        return dn_fail(error, DUNLIN_ERROR_INVALID, "this is a Git LFS pointer; run git lfs pull");
    dn_buffer name = {0};
    dunlin_status status = DUNLIN_OK;
    for (size_t at = 0, number = 1; at < text.length && status == DUNLIN_OK; number++) {
        const char *newline = memchr(text.data + at, '\n', text.length - at);
        size_t end = newline ? (size_t)(newline - text.data) : text.length;
        status = read_line(vocabulary, dn_subspan(text, at, end), &name, error);
        if (status != DUNLIN_OK)
            dn_error_prefix(error, "line %zu", number);
        at = end + 1;
    }
    dn_buffer_free(&name);
    return status;
}

static dunlin_status check_vocabulary(const dn_bpe *bpe, dunlin_error *error)
{
    for (int32_t code = 0; code < DN_SMALL_CHARACTERS; code++)
        if (dn_spelled_byte(code) >= 0 && bpe->of_character[code] < 0)
            return dn_fail(error, DUNLIN_ERROR_INVALID, "the byte 0x%02X has no token",
                           (unsigned)dn_spelled_byte(code));
    for (size_t i = 0; i < bpe->vocabulary->ids.count; i++)
        if ((size_t)bpe->vocabulary->ids.ids[i] >= bpe->vocabulary->ids.count)
            return dn_fail(error, DUNLIN_ERROR_INVALID, "there are %zu tokens, but one has rank %d",
                           bpe->vocabulary->ids.count, bpe->vocabulary->ids.ids[i]);
    return DUNLIN_OK;
}

/* tiktoken joins any two neighbours that spell a token, the lowest rank first. */
static bool derive_merges(dn_bpe *bpe)
{
    for (int32_t entry = 0; (size_t)entry < bpe->vocabulary->ids.count; entry++) {
        dn_text_span name = dn_string_at(&bpe->vocabulary->names.list, (size_t)entry);
        size_t at = 0;
        for (dn_next_character(name, &at); at < name.length; dn_next_character(name, &at)) {
            int32_t left = dn_string_set_find(&bpe->vocabulary->names, dn_subspan(name, 0, at));
            int32_t right = left < 0 ? -1
                                     : dn_string_set_find(&bpe->vocabulary->names,
                                                          dn_subspan(name, at, name.length));
            if (right >= 0 &&
                !dn_bpe_add_merge(bpe, left, right, bpe->vocabulary->ids.ids[entry], entry))
                return false;
        }
    }
    return true;
}

static dunlin_status read_model(dn_tokenizer *tokenizer, dn_text_span text, dunlin_error *error)
{
    DN_TRY(read_lines(&tokenizer->model.vocabulary, text, error));
    DN_TRY(dn_json_parse(sections, sizeof sections - 1, "its sections", &tokenizer->root, error));
    dn_fields fields = {.object = dn_json_get(tokenizer->root, "model"), .error = error};
    dn_bpe_read_options(&fields, &tokenizer->model.vocabulary, &tokenizer->model.bpe);
    DN_TRY(fields.status);
    DN_TRY(check_vocabulary(&tokenizer->model.bpe, error));
    if (!derive_merges(&tokenizer->model.bpe))
        return dn_fail_memory(error);
    dn_pre_tokenizer *steps = &tokenizer->pre_tokenizer;
    steps->steps[steps->count++] = (dn_pre_tokenizer_step){
        .kind = DN_CUT_LONG, .longest_piece = LONGEST_PIECE, .longest_run = LONGEST_RUN};
    DN_TRY(dn_post_processor_read(tokenizer->root, &tokenizer->post_processor, error));
    return dn_pre_tokenizer_read(tokenizer->root, steps, error);
}

/* The ids after the vocabulary's have the names in added_tokens_decoder, or stand-ins. That table's
 * flags are applied later, as for any tokenizer. */
static dunlin_status reserve_tokens(dn_tokenizer *tokenizer, const json_object *config,
                                    dunlin_error *error)
{
    static const char key[] = "added_tokens_decoder";
    dn_added_tokens *added = &tokenizer->added;
    dn_fields fields = {.object = config, .error = error};
    dn_field_require(&fields, key);
    json_object *table = dn_field_object(&fields, key);
    size_t first = tokenizer->model.vocabulary.ids.count, named = 0;
    for (size_t i = 0; i < RESERVED_TOKENS && fields.status == DUNLIN_OK; i++) {
        char id[24], stand_in[48];
        snprintf(id, sizeof id, "%zu", first + i);
        int length = snprintf(stand_in, sizeof stand_in, "<|reserved_token_%s|>", id);
        json_object *token = dn_json_get(table, id);
        named += token != NULL;
        dn_text_span content =
            token ? dn_value_span(&fields, "content", dn_json_get(token, "content"))
                  : (dn_text_span){stand_in, (size_t)length};
        dn_added_tokens_put(&fields, added, &tokenizer->model.vocabulary, content,
                            (dn_added_token){.special = !token});
        if (added->contents.list.count != i + 1)
            dn_fields_fail(&fields, key, "%s: the token %s is empty, or repeats another", key, id);
        else /* also where the vocabulary spells the same */
            added->tokens[i].id = (int32_t)(first + i);
    }
    added->new_count = RESERVED_TOKENS;
    if (fields.status == DUNLIN_OK && named < (size_t)json_object_object_length(table))
        dn_fields_fail(&fields, key,
                       "%s must have ids from %zu to %zu, after those of " DN_TIKTOKEN_FILE, key,
                       first, first + RESERVED_TOKENS - 1);
    return fields.status;
}

dunlin_status dn_tiktoken_read(dn_tokenizer *tokenizer, const char *folder, dn_text_span text,
                               const json_object *config, dunlin_error *error)
{
    DN_TRY(check_class(folder, config, error));
    const char *file = DN_TIKTOKEN_FILE;
    dunlin_status status = read_model(tokenizer, text, error);
    if (status == DUNLIN_OK) {
        file = "tokenizer_config.json";
        status = reserve_tokens(tokenizer, config, error);
    }
    if (status != DUNLIN_OK)
        dn_error_prefix(error, "%s/%s", folder, file);
    return status;
}
