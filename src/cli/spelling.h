/* Guesses which name a misspelt word stands for. */
#ifndef DUNLIN_CLI_SPELLING_H
#define DUNLIN_CLI_SPELLING_H

#include <stddef.h>

/* Start from {.word = ...}, offer every name, then read `best`, which is NULL if none is close. */
typedef struct {
    const char *word;
    const char *best;
    size_t distance;
} dn_suggestion;

void dn_suggestion_offer(dn_suggestion *suggestion, const char *name);

#endif
