#include "base/spelling.h"

#include "base/numbers.h"

#include <stdbool.h>
#include <string.h>

enum { MAX_NAME = 64 };

/* Edits that turn `word` into `name`; swapping two neighbours is one edit. */
static size_t edit_distance(const char *word, size_t rows, const char *name, size_t columns)
{
    size_t edits[MAX_NAME + 1][MAX_NAME + 1] = {{0}};
    for (size_t i = 0; i <= rows; i++) {
        for (size_t j = 0; j <= columns; j++) {
            if (i == 0 || j == 0) {
                edits[i][j] = i + j;
                continue;
            }
            size_t best = edits[i - 1][j - 1] + (word[i - 1] != name[j - 1]);
            best = dn_min(best, dn_min(edits[i - 1][j], edits[i][j - 1]) + 1);
            if (i > 1 && j > 1 && word[i - 1] == name[j - 2] && word[i - 2] == name[j - 1])
                best = dn_min(best, edits[i - 2][j - 2] + 1);
            edits[i][j] = best;
        }
    }
    return edits[rows][columns];
}

void dn_suggestion_offer(dn_suggestion *suggestion, const char *name)
{
    size_t word_length = strlen(suggestion->word), name_length = strlen(name);
    if (word_length > MAX_NAME || name_length > MAX_NAME)
        return;
    bool abbreviates = word_length >= 3 && strncmp(suggestion->word, name, word_length) == 0;
    size_t distance =
        abbreviates ? 1 : edit_distance(suggestion->word, word_length, name, name_length);
    if (distance <= (word_length + 2) / 4 &&
        (!suggestion->best || distance < suggestion->distance)) {
        suggestion->best = name;
        suggestion->distance = distance;
    }
}

dunlin_status dn_refuse_unknown_option(const dn_suggestion *suggestion, dunlin_error *error)
{
    const char *word = suggestion->word;
    if (suggestion->best)
        return dn_fail_field(error, word, "unknown option \"%.60s\"; did you mean %s?", word,
                             suggestion->best);
    return dn_fail_field(error, word, "unknown option \"%.60s\"", word);
}
