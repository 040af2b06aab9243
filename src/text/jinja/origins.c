#include "text/jinja/origins.h"

void dn_origins_add(dn_jinja *jinja, dn_origin_list *list, size_t start, size_t end,
                    uint32_t origin)
{
    if (origin == DN_FROM_TEMPLATE || start >= end)
        return;
    dn_origin_run *last = list->count ? &list->runs[list->count - 1] : NULL;
    if (last && last->origin == origin && last->end == start) {
        last->end = (uint32_t)end;
        return;
    }
    dn_jinja_spend(jinja, 1);
    if (!list->runs || list->count == list->capacity) {
        list->capacity = 2 * list->count + 1;
        dn_origin_run *larger = dn_jinja_allocate(jinja, list->capacity, sizeof *larger);
        if (list->runs)
            memcpy(larger, list->runs, list->count * sizeof *larger);
        list->runs = larger;
    }
    list->runs[list->count++] = (dn_origin_run){(uint32_t)start, (uint32_t)end, origin};
}

static size_t first_ending_after(const dn_origin_list *list, size_t offset)
{
    size_t low = 0, high = list->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (list->runs[middle].end > offset)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

void dn_origins_copy(dn_jinja *jinja, dn_origin_list *list, size_t at, dn_value string)
{
    if (!string.storage)
        return;
    /* A copy of the header, since a string may be appended to its own storage. */
    dn_origin_list from = string.storage->origins;
    size_t first = (size_t)(string.text - string.storage->start), last = first + string.length;
    for (size_t i = first_ending_after(&from, first); i < from.count && from.runs[i].start < last;
         i++) {
        dn_origin_run run = from.runs[i];
        dn_origins_add(jinja, list, at + (run.start > first ? run.start - first : 0),
                       at + (run.end < last ? run.end : last) - first, run.origin);
    }
}

static dn_origin_list *give_storage(dn_jinja *jinja, dn_value *string)
{
    string->storage = dn_jinja_allocate(jinja, 1, sizeof *string->storage);
    *string->storage = (dn_storage){.start = string->text};
    return &string->storage->origins;
}

void dn_origins_move(dn_jinja *jinja, dn_origin_list *list, size_t mark, dn_value *string)
{
    size_t kept = first_ending_after(list, mark);
    if (kept == list->count)
        return;
    dn_origin_list *moved = give_storage(jinja, string);
    for (size_t i = kept; i < list->count; i++) {
        dn_origin_run run = list->runs[i];
        dn_origins_add(jinja, moved, run.start > mark ? run.start - mark : 0, run.end - mark,
                       run.origin);
    }
    if (list->runs[kept].start < mark)
        list->runs[kept++].end = (uint32_t)mark;
    list->count = kept;
}

void dn_string_label(dn_jinja *jinja, dn_value *string, dn_jinja_label label)
{
    if (label.origin == DN_FROM_TEMPLATE && label.run_count == 0)
        return;
    dn_origin_list *list = give_storage(jinja, string);
    dn_origins_add(jinja, list, 0, string->length, label.origin);
    for (size_t i = 0; i < label.run_count; i++)
        dn_origins_add(jinja, list, label.runs[i].start, label.runs[i].end, label.runs[i].origin);
}

uint32_t dn_string_origin_at(dn_value string, size_t at)
{
    if (!string.storage)
        return DN_FROM_TEMPLATE;
    const dn_origin_list *list = &string.storage->origins;
    size_t offset = (size_t)(string.text - string.storage->start) + at;
    size_t i = first_ending_after(list, offset);
    return i < list->count && list->runs[i].start <= offset ? list->runs[i].origin
                                                            : DN_FROM_TEMPLATE;
}

void dn_output_inherits(dn_jinja *jinja, size_t mark, dn_value string, size_t at)
{
    dn_origins_add(jinja, &jinja->origins, mark, jinja->output.length,
                   dn_string_origin_at(string, at));
}
