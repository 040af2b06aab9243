/* Short lists of words, written as "a|b|c". */
#ifndef DUNLIN_BASE_WORDS_H
#define DUNLIN_BASE_WORDS_H

#include <stdbool.h>
#include <string.h>

static inline bool dn_among(const char *words, const char *word)
{
    for (;;) {
        size_t length = strcspn(words, "|");
        if (length == strlen(word) && memcmp(words, word, length) == 0)
            return true;
        if (words[length] == '\0')
            return false;
        words += length + 1;
    }
}

#endif
