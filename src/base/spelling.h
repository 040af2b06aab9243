/* Guesses which name a misspelt word stands for. */
#ifndef DUNLIN_BASE_SPELLING_H
#define DUNLIN_BASE_SPELLING_H

#include "base/error.h"

/* Start from {.word = ...}, offer every name, then read `best`, which is NULL if none is close. */
typedef struct {
    const char *word;
    const char *best;
    size_t distance;
} dn_suggestion;

void dn_suggestion_offer(dn_suggestion *suggestion, const char *name);
/* Fails with the word as the field. */
dunlin_status dn_refuse_unknown_option(const dn_suggestion *suggestion, dunlin_error *error);

#endif
