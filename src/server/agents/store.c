#include "server/agents/store.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/queue.h>

enum { BUCKETS = 4096 };

typedef struct entry {
    TAILQ_ENTRY(entry) by_use;
    LIST_ENTRY(entry) in_bucket;
    dn_response_name name;
    size_t bounds[DN_STORED_PARTS + 1]; /* in `text`, which starts with the id */
    char text[];
} entry;

typedef LIST_HEAD(, entry) bucket;

struct dn_response_store {
    pthread_mutex_t lock;
    size_t count, bytes, most_responses, most_bytes;
    TAILQ_HEAD(, entry) by_use; /* the latest is last */
    bucket buckets[BUCKETS];
};

dn_response_store *dn_response_store_new(size_t most_responses, size_t most_bytes)
{
    dn_response_store *store = calloc(1, sizeof *store);
    if (!store)
        return NULL;
    pthread_mutex_init(&store->lock, NULL);
    TAILQ_INIT(&store->by_use);
    store->most_responses = most_responses;
    store->most_bytes = most_bytes;
    return store;
}

static void drop(dn_response_store *store, entry *dropped)
{
    TAILQ_REMOVE(&store->by_use, dropped, by_use);
    LIST_REMOVE(dropped, in_bucket);
    store->count--;
    store->bytes -= dropped->bounds[DN_STORED_PARTS];
    free(dropped);
}

static void shrink(dn_response_store *store, size_t most_responses, size_t most_bytes)
{
    for (entry *oldest = TAILQ_FIRST(&store->by_use), *next;
         oldest && (store->count > most_responses || store->bytes > most_bytes); oldest = next) {
        next = TAILQ_NEXT(oldest, by_use);
        drop(store, oldest);
    }
}

void dn_response_store_free(dn_response_store *store)
{
    if (!store)
        return;
    shrink(store, 0, 0);
    pthread_mutex_destroy(&store->lock);
    free(store);
}

static bucket *bucket_of(dn_response_store *store, dn_response_name name)
{
    return &store->buckets[dn_hash_text(DN_HASH_START, name.id) % BUCKETS];
}

static entry *find(dn_response_store *store, dn_response_name name)
{
    entry *found = LIST_FIRST(bucket_of(store, name));
    while (found && !(found->name.key == name.key && dn_text_span_equals(found->name.id, name.id)))
        found = LIST_NEXT(found, in_bucket);
    return found;
}

bool dn_store_response(dn_response_store *store, dn_response_name name,
                       const dn_text_span parts[DN_STORED_PARTS])
{
    size_t bounds[DN_STORED_PARTS + 1] = {name.id.length};
    for (size_t i = 0; i < DN_STORED_PARTS; i++)
        bounds[i + 1] = bounds[i] + parts[i].length;
    size_t bytes = bounds[DN_STORED_PARTS];
    if (bytes > store->most_bytes)
        return true; /* as if others had pushed it out */
    entry *added = malloc(sizeof *added + bytes);
    if (!added)
        return false;
    added->name = (dn_response_name){{added->text, name.id.length}, name.key};
    memcpy(added->bounds, bounds, sizeof bounds);
    memcpy(added->text, name.id.data, name.id.length);
    for (size_t i = 0; i < DN_STORED_PARTS; i++)
        memcpy(added->text + bounds[i], parts[i].data, parts[i].length);

    pthread_mutex_lock(&store->lock);
    shrink(store, store->most_responses - 1, store->most_bytes - bytes);
    TAILQ_INSERT_TAIL(&store->by_use, added, by_use);
    LIST_INSERT_HEAD(bucket_of(store, name), added, in_bucket);
    store->count++;
    store->bytes += bytes;
    pthread_mutex_unlock(&store->lock);
    return true;
}

bool dn_recall_response(dn_response_store *store, dn_response_name name, dn_stored_part first,
                        dn_stored_part last, dn_buffer *out)
{
    pthread_mutex_lock(&store->lock);
    entry *found = find(store, name);
    if (found) {
        dn_buffer_append(out, found->text + found->bounds[first],
                         found->bounds[last + 1] - found->bounds[first]);
        TAILQ_REMOVE(&store->by_use, found, by_use);
        TAILQ_INSERT_TAIL(&store->by_use, found, by_use);
    }
    pthread_mutex_unlock(&store->lock);
    return found != NULL;
}

bool dn_forget_response(dn_response_store *store, dn_response_name name)
{
    pthread_mutex_lock(&store->lock);
    entry *found = find(store, name);
    bool was_there = found != NULL;
    if (found)
        drop(store, found);
    pthread_mutex_unlock(&store->lock);
    return was_there;
}

dn_text_span dn_take_stored_item(dn_text_span *lines)
{
    const char *end = memchr(lines->data, '\n', lines->length);
    dn_text_span item = {lines->data, end ? (size_t)(end - lines->data) : lines->length};
    *lines = dn_subspan(*lines, item.length + (end != NULL), lines->length);
    return item;
}

dn_text_span dn_stored_item_id(dn_text_span item)
{
    size_t start = strlen(",{\"id\":"), end = start + 1;
    while (item.data[end] != '"')
        end += item.data[end] == '\\' ? 2 : 1;
    return dn_subspan(item, start, end + 1);
}

bool dn_stored_item_has_id(dn_text_span item, const char *id)
{
    dn_text_span quoted = dn_stored_item_id(item);
    return dn_text_span_equals(dn_subspan(quoted, 1, quoted.length - 1),
                               (dn_text_span){id, strlen(id)});
}
