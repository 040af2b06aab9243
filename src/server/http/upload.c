#include "server/http/upload.h"

#include "base/clock.h"
#include "server/bounds.h"

dn_buffer dn_upload_take(dn_uploads *all, dn_upload *upload)
{
    dn_buffer text = upload->text;
    if (text.length > 0)
        LIST_REMOVE(upload, link);
    all->bytes -= text.length;
    upload->text = (dn_buffer){0};
    return text;
}

void dn_upload_free(dn_uploads *all, dn_upload *upload)
{
    dn_throttle_discard(&all->throttle, dn_upload_take(all, upload));
}

static void give_up(dn_uploads *all, dn_upload *upload, int status)
{
    dn_upload_free(all, upload);
    upload->refusal = status;
}

/* A body must leave as much room as it takes, so large ones cannot shut out smaller ones. One no
 * larger than its connection's own buffer always has room. */
static bool has_room(const dn_uploads *all, size_t length, size_t whole_bytes)
{
    size_t budget = 2 * all->body_limit;
    if (budget < DN_MAX_UNREAD_BYTES)
        budget = DN_MAX_UNREAD_BYTES;
    return length <= DN_MAX_HEADER_BYTES || whole_bytes + all->bytes + length <= budget;
}

/* The body that has held the most memory for longest: a large or a slow one. */
static dn_upload *costliest(const dn_uploads *all)
{
    double now_s = dn_now(), most = -1;
    dn_upload *found = NULL;
    for (dn_upload *each = LIST_FIRST(&all->arriving); each; each = LIST_NEXT(each, link)) {
        double cost = (double)each->text.length * (now_s - each->began_s);
        if (cost > most) {
            most = cost;
            found = each;
        }
    }
    return found;
}

void dn_upload_append(dn_uploads *all, dn_upload *upload, const char *piece, size_t length,
                      size_t whole_bytes)
{
    if (upload->refusal)
        return;
    if (length > all->body_limit - upload->text.length) {
        give_up(all, upload, 413);
        return;
    }
    dn_buffer_append(&upload->text, piece, length);
    if (upload->text.failed) {
        give_up(all, upload, 500);
        return;
    }
    if (upload->text.length == length) {
        upload->began_s = dn_now();
        LIST_INSERT_HEAD(&all->arriving, upload, link);
    }
    all->bytes += length;
    while (!has_room(all, upload->text.length, whole_bytes))
        give_up(all, costliest(all), 429);
}
