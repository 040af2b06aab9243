/* Short lists of words in one string. */
#ifndef DUNLIN_BASE_WORDS_H
#define DUNLIN_BASE_WORDS_H

#include <stdbool.h>
#include <string.h>
#include <strings.h>

/* Whether `words`, which is "a|b", has exactly `word`. */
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

/* Whether `names`, which is "a, b", has `name` in any letter case. */
static inline bool dn_is_listed(const char *names, const char *name)
{
    for (size_t length; (length = strcspn(names, ", ")); names += strspn(names, ", ")) {
        if (length == strlen(name) && strncasecmp(names, name, length) == 0)
            return true;
        names += length;
    }
    return false;
}

#endif
