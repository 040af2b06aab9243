/* Usage: match_tokens FOLDER VOCABULARY_SIZE
 *
 * Reads a "constraint" and "texts", lists of token ids, on each line. Answers with the "error", or
 * with whether each text is "accepted" by the masks, and the "nanoseconds" of each mask. */
#include "base/clock.h"
#include "grammar/guide.h"
#include "text/tokenizer.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

/* True or false, or the message of a mask that failed. */
static json_object *judge(dn_guide *guide, json_object *ids, uint64_t *mask, json_object *times)
{
    dn_state state = dn_guide_start(guide);
    for (size_t i = 0; i < json_object_array_length(ids); i++) {
        int32_t id = json_object_get_int(json_object_array_get_idx(ids, i));
        double start = dn_now();
        dunlin_error error;
        if (dn_guide_mask(guide, state, mask, &error) != DUNLIN_OK)
            return json_object_new_string(error.message);
        state = dn_guide_advance(guide, state, id);
        json_object_array_add(times, json_object_new_int((int)((dn_now() - start) * 1e9)));
        assert((state != DN_DEAD_STATE) == (mask[id / 64] >> id % 64 & 1));
        if (state == DN_DEAD_STATE)
            return json_object_new_boolean(false);
    }
    return json_object_new_boolean(dn_guide_accepts(guide, state));
}

static void answer(const dn_vocabulary *vocabulary, json_object *asked, uint64_t *mask)
{
    json_object *reply = json_object_new_object(), *texts = dn_json_get(asked, "texts");
    dn_guide *guide;
    dunlin_error error;
    if (dn_guide_create(vocabulary, dn_json_get(asked, "constraint"), &guide, &error) ==
        DUNLIN_OK) {
        json_object *accepted = json_object_new_array(), *times = json_object_new_array();
        for (size_t i = 0; i < json_object_array_length(texts); i++)
            json_object_array_add(accepted,
                                  judge(guide, json_object_array_get_idx(texts, i), mask, times));
        json_object_object_add(reply, "accepted", accepted);
        json_object_object_add(reply, "nanoseconds", times);
    } else {
        json_object_object_add(reply, "error", json_object_new_string(error.message));
    }
    puts(dn_json_dump(reply));
    json_object_put(reply);
    dn_guide_free(guide);
}

static void answer_lines(const dn_vocabulary *vocabulary)
{
    uint64_t *mask = calloc(vocabulary->mask_words, sizeof *mask);
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t length; mask && (length = getline(&line, &capacity, stdin)) > 0;) {
        json_object *asked;
        if (dn_json_parse(line, (size_t)length, "the line", &asked, NULL) == DUNLIN_OK)
            answer(vocabulary, asked, mask);
        else
            puts("{\"error\":\"not JSON\"}");
        json_object_put(asked);
    }
    free(line);
    free(mask);
}

int main(int argc, char **argv)
{
    dn_tokenizer *tokenizer;
    if (argc != 3 || dn_tokenizer_load(argv[1], &tokenizer, NULL) != DUNLIN_OK)
        return 2;
    size_t count = strtoul(argv[2], NULL, 10);
    dn_token_text *tokens = calloc(count, sizeof *tokens);
    for (int32_t id = 0; tokens && (size_t)id < count; id++) {
        size_t length;
        const char *bytes = dn_token_bytes(tokenizer, id, &length);
        tokens[id] =
            (dn_token_text){bytes, (uint32_t)length, id, dn_token_is_special(tokenizer, id)};
    }
    dn_vocabulary vocabulary = {0};
    if (tokens && dn_vocabulary_init(&vocabulary, tokens, count, NULL) == DUNLIN_OK)
        answer_lines(&vocabulary);
    dn_vocabulary_free(&vocabulary);
    dn_tokenizer_free(tokenizer);
    return 0;
}
