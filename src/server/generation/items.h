/* A reply as a list of items, each a thought, a text or a call, which is how /v1/responses and
 * /v1/messages give it. Whole and streamed replies are cut into the same items. */
#ifndef DUNLIN_SERVER_GENERATION_ITEMS_H
#define DUNLIN_SERVER_GENERATION_ITEMS_H

#include "base/span.h"
#include "server/generation/state.h"

struct dn_item_style {
    /* Appends generation->item, which is complete. */
    void (*write)(const dn_generation *, dn_buffer *out);
    /* The events of a stream. `grow` has the text that the item gains, and its scores. `close` has
     * what `write` gave. */
    void (*open)(dn_generation *, dn_buffer *out);
    void (*grow)(dn_generation *, dn_text_span text, const dn_buffer *scores, dn_buffer *out);
    void (*close)(dn_generation *, dn_text_span item, dn_buffer *out);
};

/* A format's `take`. It closes the last item when the choice finishes. */
void dn_items_take(dn_generation *generation, size_t choice_index, const dunlin_piece *piece,
                   dn_buffer *out);

/* The closed items, as a list on one line. */
void dn_write_items(const dn_generation *generation, dn_buffer *out);

/* An event that has a name, which is also its "type". The caller adds members between the two. */
void dn_open_event(dn_buffer *out, const char *type);
void dn_close_event(dn_buffer *out);

#endif
