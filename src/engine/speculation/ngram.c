/* Guesses that the text goes on as it did where its last few tokens came before. */
#include "engine/speculation/drafter.h"

typedef struct {
    size_t length;
    size_t next; /* the position after it */
} match;

enum { BLOCK = 16 };

/* Whether the block that ends at `end` surely lacks the token. The compiler vectorises the loop,
 * which is most of the host's work in a step of many long sequences. */
static bool block_lacks(const dn_sequence *sequence, size_t end, int32_t token)
{
    size_t first = end - BLOCK, prompt_length = sequence->prompt->length;
    if (first < prompt_length && end > prompt_length)
        return false;
    const int32_t *block = first < prompt_length ? sequence->prompt->tokens + first
                                                 : sequence->output + (first - prompt_length);
    int32_t found = 0;
    for (size_t i = 0; i < BLOCK; i++)
        found |= block[i] == token ? -1 : 0;
    return !found;
}

/* The longest earlier occurrence of the sequence's end, and among those the latest. */
static match find_match(const dn_sequence *sequence, size_t most)
{
    match best = {0, 0};
    size_t end = sequence->length;
    int32_t last = dn_sequence_token(sequence, end - 1);
    for (size_t next = end - 1; next > best.length && best.length < most; next--) {
        while (next % BLOCK == 0 && next > BLOCK && block_lacks(sequence, next, last))
            next -= BLOCK;
        size_t length = 0;
        while (length < dn_min(most, next) && dn_sequence_token(sequence, next - 1 - length) ==
                                                  dn_sequence_token(sequence, end - 1 - length))
            length++;
        if (length > best.length)
            best = (match){length, next};
    }
    return best;
}

/* The longer a text has repeated, the likelier it goes on doing so. */
static size_t grade_of(size_t matched)
{
    static const size_t least[DN_GUESS_GRADES] = {0, 1, 2, 3, 4, 5, 6, 8, 11, 16};
    size_t grade = DN_GUESS_GRADES - 1;
    while (matched < least[grade])
        grade--;
    return grade;
}

static dunlin_status propose(const dn_drafting *drafting, dn_round *round, dunlin_error *error)
{
    (void)error;
    for (dn_draft *draft = round->drafts; draft < round->drafts + round->count; draft++) {
        const dn_sequence *sequence = &draft->choice->sequence;
        match found = find_match(sequence, drafting->setup.lookup_max);
        while (found.length >= drafting->setup.lookup_min && draft->count < draft->room) {
            size_t from = found.next + draft->count;
            int32_t token = from < sequence->length ? dn_sequence_token(sequence, from)
                                                    : draft->tokens[from - sequence->length];
            dn_draft_add(round, draft, token, grade_of(found.length + draft->count));
        }
    }
    return DUNLIN_OK;
}

const dn_drafter dn_ngram_drafter = {.deepest = 17, .propose = propose};
