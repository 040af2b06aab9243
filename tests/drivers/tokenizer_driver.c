/* Loads the tokenizer in a folder, then answers each JSON line of its input with one of output:
 *   {"text_hex": "6869", "special": true}             -> {"ids": [...]} or {"error": "..."}
 *   {"texts": ["a", "b"], "special": true, "max_tokens": 8, "cut_left": false, "lowercase": false}
 *                                                     -> {"ids": [...], "type_1_start": n,
 *                                                         "uncut_count": n}
 *   {"ids": [...], "prompt": [...], "skip": true}     -> {"pieces_hex": [one for each id, the
 * flush]}
 *   {"bytes_of": [...]}                               -> {"pieces_hex": [...]}
 * The first line of output is {"size": n, "eos": id} or {"error": "...", "status": n}. */
#include "base/json.h"
#include "text/tokenizer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void print_error(const dunlin_error *error)
{
    json_object *message = json_object_new_string(error->message);
    printf("{\"error\": %s, \"status\": %d}\n", dn_json_dump(message), (int)error->status);
    json_object_put(message);
}

static void print_hex(const char *bytes, size_t length, size_t index)
{
    printf(index ? ", \"" : "\"");
    for (size_t i = 0; i < length; i++)
        printf("%02x", (unsigned char)bytes[i]);
    putchar('"');
}

static int32_t *read_ids(const json_object *list, size_t *count)
{
    *count = dn_json_length(list);
    int32_t *ids = calloc(*count + 1, sizeof *ids);
    if (!ids)
        abort();
    for (size_t i = 0; i < *count; i++)
        ids[i] = json_object_get_int(json_object_array_get_idx(list, i));
    return ids;
}

static void print_ids(const int32_t *ids, size_t count)
{
    printf("{\"ids\": [");
    for (size_t i = 0; i < count; i++)
        printf(i ? ",%d" : "%d", ids[i]);
    putchar(']');
}

static void encode_input(const dn_tokenizer *tokenizer, const json_object *request)
{
    dn_fields fields = {.object = request};
    json_object *texts = dn_json_get(request, "texts");
    dn_text_input input = {.is_pair = dn_json_length(texts) == 2,
                           .add_special_tokens = dn_field_bool(&fields, "special", true),
                           .lowercase = dn_field_bool(&fields, "lowercase", false),
                           .max_tokens =
                               (size_t)dn_field_integer(&fields, "max_tokens", 0, 0, INT32_MAX),
                           .cut_left = dn_field_bool(&fields, "cut_left", false)};
    for (size_t i = 0; i < 1u + input.is_pair; i++) {
        json_object *text = json_object_array_get_idx(texts, i);
        input.texts[i] =
            (dn_text_span){json_object_get_string(text), (size_t)json_object_get_string_len(text)};
    }
    dn_tokenized result;
    dunlin_error error;
    if (dn_tokenize_input(tokenizer, &input, &result, &error) == DUNLIN_OK) {
        print_ids(result.tokens, result.count);
        printf(", \"type_1_start\": %zu, \"uncut_count\": %zu}\n", result.type_1_start,
               result.uncut_count);
    } else {
        print_error(&error);
    }
    free(result.tokens);
}

static void encode(const dn_tokenizer *tokenizer, const char *hex, bool special)
{
    /* An exact allocation, so that the sanitizer sees a read past the end. */
    size_t length = strlen(hex) / 2, count;
    char *text = malloc(length ? length : 1);
    if (!text)
        abort();
    for (size_t i = 0; i < length; i++)
        text[i] = (char)strtol((char[]){hex[2 * i], hex[2 * i + 1], '\0'}, NULL, 16);
    int32_t *ids;
    dunlin_error error;
    if (dn_tokenize(tokenizer, text, length, special, &ids, &count, &error) == DUNLIN_OK) {
        print_ids(ids, count);
        puts("}");
    } else {
        print_error(&error);
    }
    free(ids);
    free(text);
}

static void decode(const dn_tokenizer *tokenizer, const json_object *request)
{
    size_t prompt_count, count;
    int32_t *prompt = read_ids(dn_json_get(request, "prompt"), &prompt_count);
    int32_t *ids = read_ids(dn_json_get(request, "ids"), &count);
    bool skip = json_object_get_boolean(dn_json_get(request, "skip"));
    dn_detokenizer stream = dn_detokenizer_start(tokenizer, skip, prompt, prompt_count);
    printf("{\"pieces_hex\": [");
    for (size_t i = 0; i <= count; i++) {
        dn_buffer text = {0};
        if (i < count)
            dn_detokenizer_push(&stream, ids[i], &text);
        else
            dn_detokenizer_flush(&stream, &text);
        print_hex(text.data, text.length, i);
        dn_buffer_free(&text);
    }
    puts("]}");
    free(ids);
    free(prompt);
}

static void spell(const dn_tokenizer *tokenizer, const json_object *list)
{
    size_t count, length;
    int32_t *ids = read_ids(list, &count);
    printf("{\"pieces_hex\": [");
    for (size_t i = 0; i < count; i++) {
        const char *bytes = dn_token_bytes(tokenizer, ids[i], &length);
        print_hex(bytes, length, i);
    }
    puts("]}");
    free(ids);
}

int main(int argc, char **argv)
{
    if (argc != 2)
        return 2;
    dn_tokenizer *tokenizer;
    dunlin_error error;
    if (dn_tokenizer_load(argv[1], &tokenizer, &error) != DUNLIN_OK) {
        print_error(&error);
        return 0;
    }
    printf("{\"size\": %zu, \"eos\": %d}\n", dn_tokenizer_size(tokenizer),
           dn_tokenizer_eos(tokenizer));
    char *line = NULL;
    size_t capacity = 0;
    while (getline(&line, &capacity, stdin) > 0) {
        json_object *request;
        dn_json_parse(line, strlen(line), "the line", &request, NULL);
        const char *hex = dn_json_text(request, "text_hex");
        if (hex)
            encode(tokenizer, hex, json_object_get_boolean(dn_json_get(request, "special")));
        else if (dn_json_get(request, "texts"))
            encode_input(tokenizer, request);
        else if (dn_json_get(request, "bytes_of"))
            spell(tokenizer, dn_json_get(request, "bytes_of"));
        else
            decode(tokenizer, request);
        json_object_put(request);
    }
    free(line);
    dn_tokenizer_free(tokenizer);
    return 0;
}
