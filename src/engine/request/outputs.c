#include "engine/request/outputs.h"

#include "base/clock.h"

#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

void dn_output_free(dn_output *entry)
{
    if (!entry)
        return;
    free(entry->text);
    free(entry->values);
    free(entry);
}

void dn_output_list_append(dn_output_list *list, dn_output *entry)
{
    entry->next = NULL;
    *(list->first ? &list->last->next : &list->first) = entry;
    list->last = entry;
    list->count++;
}

static dn_output *take_first(dn_output_list *list)
{
    dn_output *entry = list->first;
    if (entry) {
        list->first = entry->next;
        list->count--;
    }
    return entry;
}

void dn_output_list_free(dn_output_list *list)
{
    while (list->first)
        dn_output_free(take_first(list));
}

void dn_output_queue_init(dn_output_queue *queue)
{
    *queue = (dn_output_queue){.fd = -1};
    dn_condition_init(&queue->changed);
}

void dn_output_queue_destroy(dn_output_queue *queue)
{
    dn_output_list_free(&queue->unread);
    dn_output_free(queue->reading);
    pthread_cond_destroy(&queue->changed);
    if (queue->fd >= 0)
        close(queue->fd);
}

static bool is_ready(const dn_output_queue *queue)
{
    return queue->unread.first || queue->closed;
}

static void update_fd(dn_output_queue *queue)
{
    if (queue->fd < 0 || queue->fd_readable == is_ready(queue))
        return;
    eventfd_t count;
    queue->fd_readable = is_ready(queue);
    if (queue->fd_readable)
        eventfd_write(queue->fd, 1);
    else
        eventfd_read(queue->fd, &count);
}

void dn_output_queue_deliver(dn_output_queue *queue, dn_output_list *list, bool last)
{
    while (list->first)
        dn_output_list_append(&queue->unread, take_first(list));
    queue->closed = last;
    update_fd(queue);
    pthread_cond_broadcast(&queue->changed);
}

const dunlin_output *dn_output_queue_take(dn_output_queue *queue, pthread_mutex_t *lock,
                                          int timeout_ms)
{
    double deadline = dn_now() + timeout_ms * 1e-3;
    for (bool waiting = timeout_ms != 0; waiting && !is_ready(queue);) {
        if (timeout_ms < 0)
            pthread_cond_wait(&queue->changed, lock);
        else
            waiting = dn_condition_wait_until(&queue->changed, lock, deadline);
    }
    dn_output_free(queue->reading);
    queue->reading = take_first(&queue->unread);
    update_fd(queue);
    return queue->reading ? &queue->reading->output : NULL;
}

int dn_output_queue_fd(dn_output_queue *queue)
{
    if (queue->fd < 0)
        queue->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    update_fd(queue);
    return queue->fd;
}
