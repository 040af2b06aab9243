#include "engine/mailbox.h"

#include "base/clock.h"

#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

void dn_letter_free(dn_letter *letter)
{
    if (letter)
        free(letter->text);
    free(letter);
}

void dn_letters_append(dn_letters *letters, dn_letter *letter)
{
    letter->next = NULL;
    *(letters->first ? &letters->last->next : &letters->first) = letter;
    letters->last = letter;
    letters->count++;
}

static dn_letter *take_first(dn_letters *letters)
{
    dn_letter *letter = letters->first;
    if (letter) {
        letters->first = letter->next;
        letters->count--;
    }
    return letter;
}

void dn_letters_free(dn_letters *letters)
{
    while (letters->first)
        dn_letter_free(take_first(letters));
}

void dn_mailbox_init(dn_mailbox *mailbox)
{
    *mailbox = (dn_mailbox){.fd = -1};
    dn_condition_init(&mailbox->changed);
}

void dn_mailbox_destroy(dn_mailbox *mailbox)
{
    dn_letters_free(&mailbox->unread);
    dn_letter_free(mailbox->reading);
    pthread_cond_destroy(&mailbox->changed);
    if (mailbox->fd >= 0)
        close(mailbox->fd);
}

static bool is_ready(const dn_mailbox *mailbox)
{
    return mailbox->unread.first || mailbox->closed;
}

static void update_fd(dn_mailbox *mailbox)
{
    if (mailbox->fd < 0 || mailbox->fd_readable == is_ready(mailbox))
        return;
    eventfd_t count;
    mailbox->fd_readable = is_ready(mailbox);
    if (mailbox->fd_readable)
        eventfd_write(mailbox->fd, 1);
    else
        eventfd_read(mailbox->fd, &count);
}

void dn_mailbox_deliver(dn_mailbox *mailbox, dn_letters *letters, bool last)
{
    while (letters->first)
        dn_letters_append(&mailbox->unread, take_first(letters));
    mailbox->closed = last;
    update_fd(mailbox);
    pthread_cond_broadcast(&mailbox->changed);
}

const dunlin_output *dn_mailbox_take(dn_mailbox *mailbox, pthread_mutex_t *lock, int timeout_ms)
{
    double deadline = dn_now() + timeout_ms * 1e-3;
    for (bool waiting = timeout_ms != 0; waiting && !is_ready(mailbox);) {
        if (timeout_ms < 0)
            pthread_cond_wait(&mailbox->changed, lock);
        else
            waiting = dn_condition_wait_until(&mailbox->changed, lock, deadline);
    }
    dn_letter_free(mailbox->reading);
    mailbox->reading = take_first(&mailbox->unread);
    update_fd(mailbox);
    return mailbox->reading ? &mailbox->reading->output : NULL;
}

int dn_mailbox_fd(dn_mailbox *mailbox)
{
    if (mailbox->fd < 0)
        mailbox->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    update_fd(mailbox);
    return mailbox->fd;
}
