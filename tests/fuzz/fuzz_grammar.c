/* Compiles the input as a constraint, and follows its masks at random. The first byte says what the
 * rest is: R a regex, G a grammar, S all of structured_outputs, anything else a JSON schema. A mask
 * must agree with advancing, and must never lead to a dead end. */
#include "base/numbers.h"
#include "fuzz.h"
#include "grammar/guide.h"

#include <string.h>

enum { BYTES = 256, LONGEST_TEXT = 48 };
/* Each mask is limited, but many of an ambiguous grammar would look like a hang. */
enum { MOST_WORK = 1 << 20 };

static const char *const WORDS[] = {"<|end|>", "\":", "\",\"", "true", "é", "  ", "12", "\\u00"};
enum { TOKENS = BYTES + DN_COUNT(WORDS) };

static const dn_vocabulary *vocabulary(void)
{
    static dn_vocabulary made;
    static char bytes[BYTES];
    if (made.tokens)
        return &made;
    dn_token_text *tokens = calloc(TOKENS, sizeof *tokens);
    require(tokens != NULL);
    for (int32_t id = 0; id < BYTES; id++) {
        bytes[id] = (char)id;
        tokens[id] = (dn_token_text){&bytes[id], 1, id, false};
    }
    for (int32_t id = BYTES; id < TOKENS; id++) {
        const char *word = WORDS[id - BYTES];
        tokens[id] = (dn_token_text){word, (uint32_t)strlen(word), id, id == BYTES};
    }
    require(dn_vocabulary_init(&made, tokens, TOKENS, NULL) == DUNLIN_OK);
    return &made;
}

static bool allows(const uint64_t *mask, size_t token)
{
    return mask[token / 64] >> token % 64 & 1;
}

static bool find_mask(dn_guide *guide, dn_guide_cursor cursor, size_t *work)
{
    while (!dn_guide_work(guide, &cursor, DN_ONE_TURN))
        if (*work + cursor.work > MOST_WORK)
            return false;
    *work += cursor.work;
    return *work <= MOST_WORK && dn_guide_status(guide, NULL) == DUNLIN_OK;
}

static void follow(dn_guide *guide, uint64_t random)
{
    uint64_t mask[TOKENS / 64 + 1];
    dn_state state = dn_guide_start(guide);
    size_t work = 0;
    for (size_t i = 0; i < LONGEST_TEXT && find_mask(guide, (dn_guide_cursor){state, mask}, &work);
         i++) {
        random = dn_mix(random + i);
        size_t first = random % TOKENS, skipped = 0;
        while (skipped < TOKENS && !allows(mask, (first + skipped) % TOKENS))
            skipped++;
        require(skipped == 0 || dn_guide_advance(guide, state, (int32_t)first) == DN_DEAD_STATE);
        if (skipped == TOKENS) {
            require(dn_guide_accepts(guide, state));
            return;
        }
        state = dn_guide_advance(guide, state, (int32_t)((first + skipped) % TOKENS));
        require(state != DN_DEAD_STATE);
    }
}

static json_object *read_constraint(char kind, const char *text, size_t length)
{
    json_object *constraint;
    if (kind == 'S') {
        dn_json_parse(text, length, "the input", &constraint, NULL);
        return constraint;
    }
    const char *key = kind == 'R' ? "regex" : kind == 'G' ? "grammar" : "json";
    constraint = json_object_new_object();
    json_object_object_add(constraint, key, json_object_new_string_len(text, (int)length));
    return constraint;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *text = (const char *)data;
    json_object *constraint = size ? read_constraint(text[0], text + 1, size - 1) : NULL;
    if (!constraint)
        return 0;
    dunlin_error error = {0};
    dn_guide *guide;
    if (dn_guide_create(vocabulary(), constraint, &guide, &error) == DUNLIN_OK) {
        follow(guide, size);
        dn_guide_free(guide);
    } else {
        require(error.message[0] != '\0');
    }
    json_object_put(constraint);
    return 0;
}
