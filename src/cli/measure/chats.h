/* Times the greedy answers to a file of real chats, on which speculation can be judged. */
#ifndef DUNLIN_CLI_MEASURE_CHATS_H
#define DUNLIN_CLI_MEASURE_CHATS_H

#include "base/error.h"

typedef struct {
    dunlin_prompt **prompts;
    size_t count, capacity;
} dn_chats;

/* Reads the first `most` lines, each {"messages": [...]}. Start from {0}, and free it also after a
 * failure. */
dunlin_status dn_chats_read(dunlin_model *model, const char *path, size_t most, dn_chats *chats,
                            dunlin_error *error);
void dn_chats_free(dn_chats *chats);

/* Answers them `batch_size` at a time. The rate is of the tokens that come once a whole batch has
 * read its prompts. Adds to *decoded all tokens but each answer's first. */
dunlin_status dn_time_chats(dunlin_model *model, const dn_chats *chats, size_t batch_size,
                            size_t max_tokens, double *rate, uint64_t *decoded,
                            dunlin_error *error);

#endif
