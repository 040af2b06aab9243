#include "server/generation/items.h"

#include "server/generation/chat.h"
#include "server/json_out.h"

void dn_open_event(dn_buffer *out, const char *type)
{
    dn_buffer_printf(out, "event: %s\ndata: {\"type\":\"%s\"", type, type);
}

void dn_close_event(dn_buffer *out)
{
    dn_buffer_append_text(out, "}\n\n");
}

void dn_write_items(const dn_generation *generation, dn_buffer *out)
{
    dn_text_span all = dn_text_span_of(&generation->items);
    out->failed |= generation->items.failed;
    dn_buffer_append_byte(out, '[');
    dn_append_replacing(out, dn_subspan(all, all.length > 0, all.length), (dn_text_span){"\n", 1},
                        (dn_text_span){""});
    dn_buffer_append_byte(out, ']');
}

static void close_item(dn_generation *generation, dn_buffer *out)
{
    const dn_item_style *style = generation->format->items;
    dn_reply_item *item = &generation->item;
    dn_buffer *all = &generation->items;
    if (item->kind == DN_NO_ITEM)
        return;
    dn_buffer_append_byte(all, ',');
    size_t start = all->length;
    style->write(generation, all);
    out->failed |= all->failed || item->text.failed || item->scores.failed;
    if (generation->options.stream && !out->failed)
        style->close(generation, dn_subspan(dn_text_span_of(all), start, all->length), out);
    dn_buffer_append_byte(all, '\n');
    dn_buffer_free(&item->text);
    dn_buffer_free(&item->scores);
    *item = (dn_reply_item){.index = item->index + 1};
}

static void open_item(dn_generation *generation, dn_item_kind kind, dn_buffer *out)
{
    generation->item.kind = kind;
    if (generation->options.stream)
        generation->format->items->open(generation, out);
}

static void add_text(dn_generation *generation, dn_item_kind kind, dn_text_span text,
                     dn_buffer *out)
{
    static const dn_buffer none;
    dn_reply_item *item = &generation->item;
    const dn_buffer *scores = kind == DN_TEXT_ITEM ? &generation->choices->scores.entries : &none;
    if (text.length == 0)
        return;
    if (item->kind != kind) {
        close_item(generation, out);
        open_item(generation, kind, out);
    }
    dn_buffer_append(&item->text, text.data, text.length);
    dn_write_piece(&item->scores, scores);
    if (generation->options.stream)
        generation->format->items->grow(generation, text, scores, out);
}

static void add_call(dn_generation *generation, const dunlin_tool_call *call, size_t index,
                     dn_buffer *out)
{
    dn_call_id made = dn_make_call_id(generation, 0, index);
    close_item(generation, out);
    generation->item.call = *call;
    generation->item.call.id = call->id ? call->id : made.text;
    add_text(generation, DN_CALL_ITEM, (dn_text_span){call->arguments, strlen(call->arguments)},
             out);
    close_item(generation, out);
}

void dn_items_take(dn_generation *generation, size_t choice_index, const dunlin_piece *piece,
                   dn_buffer *out)
{
    dn_reply_choice *choice = &generation->choices[choice_index];
    add_text(generation, DN_THOUGHT_ITEM, (dn_text_span){piece->reasoning, piece->reasoning_length},
             out);
    add_text(generation, DN_TEXT_ITEM, (dn_text_span){piece->content, piece->content_length}, out);
    for (size_t i = 0; i < piece->call_count; i++)
        add_call(generation, &piece->calls[i], choice->call_count++, out);
    /* The scores of tokens that the parser holds back wait for their text. */
    if (piece->is_reasoning || piece->content_length || piece->call_count)
        dn_scores_clear(&choice->scores);
    if (choice->finished) {
        generation->item.is_cut = choice->ending != DN_END_STOP;
        close_item(generation, out);
    }
}
