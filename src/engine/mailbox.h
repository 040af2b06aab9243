/* Outputs on their way from the step thread to a request's reader, who may wait on a condition or
 * poll a descriptor. The engine's lock guards a mailbox. */
#ifndef DUNLIN_ENGINE_MAILBOX_H
#define DUNLIN_ENGINE_MAILBOX_H

#include "dunlin.h"

#include <pthread.h>

typedef struct dn_letter {
    struct dn_letter *next;
    dunlin_output output;
    char *text; /* what output.text points to, unless that is empty */
    dunlin_logprob top[];
} dn_letter;

typedef struct {
    dn_letter *first, *last;
    size_t count;
} dn_letters;

void dn_letter_free(dn_letter *letter);
void dn_letters_append(dn_letters *letters, dn_letter *letter);
void dn_letters_free(dn_letters *letters);

typedef struct {
    dn_letters unread;
    dn_letter *reading;
    bool closed; /* no more will come */
    pthread_cond_t changed;
    int fd;
    bool fd_readable;
} dn_mailbox;

void dn_mailbox_init(dn_mailbox *mailbox);
void dn_mailbox_destroy(dn_mailbox *mailbox);

/* Moves `letters` in, and wakes the reader. */
void dn_mailbox_deliver(dn_mailbox *mailbox, dn_letters *letters, bool last);
/* The next output, valid until the next call, or NULL. Waits with `lock` released. */
const dunlin_output *dn_mailbox_take(dn_mailbox *mailbox, pthread_mutex_t *lock, int timeout_ms);
int dn_mailbox_fd(dn_mailbox *mailbox);

#endif
