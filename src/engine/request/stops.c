#include "engine/request/stops.h"

#include "base/numbers.h"
#include "base/utf8.h"

#include <stdlib.h>

enum { MAX_STRINGS = 256, MAX_BYTES = 4096 };

static uint16_t step(const dn_stop_string *stop, size_t matched, char byte)
{
    while (matched > 0 && (matched == stop->length || stop->text[matched] != byte))
        matched = stop->fallback[matched];
    return (uint16_t)(matched + (stop->text[matched] == byte));
}

static void read_string(dn_fields *fields, json_object *item, dn_stop_string *stop)
{
    size_t length = (size_t)json_object_get_string_len(item);
    const char *text = json_object_get_string(item);
    if (length == 0 || length > MAX_BYTES || dn_utf8_valid_length(text, length) != length) {
        dn_fields_reject(fields, "stop", "text of 1 to 4096 bytes, or a list of such", item);
        return;
    }
    *stop = (dn_stop_string){malloc(length + 1), length, calloc(length + 1, sizeof(uint16_t))};
    if (!stop->text || !stop->fallback) {
        dn_fields_fail_memory(fields);
        return;
    }
    memcpy(stop->text, text, length + 1);
    for (size_t i = 1; i < length; i++)
        stop->fallback[i + 1] = step(stop, stop->fallback[i], text[i]);
}

void dn_stop_strings_read(dn_fields *fields, dn_stop_strings *stops)
{
    json_object *value = dn_json_get(fields->object, "stop");
    bool is_list = json_object_is_type(value, json_type_array);
    size_t count = is_list ? json_object_array_length(value) : value != NULL;
    if (count > MAX_STRINGS)
        dn_fields_fail(fields, "stop", "stop has %zu strings; the limit is %d", count, MAX_STRINGS);
    if (count == 0 || fields->status != DUNLIN_OK)
        return;
    stops->strings = calloc(count, sizeof *stops->strings);
    if (!stops->strings) {
        dn_fields_fail_memory(fields);
        return;
    }
    for (; stops->count < count && fields->status == DUNLIN_OK; stops->count++)
        read_string(fields, is_list ? json_object_array_get_idx(value, stops->count) : value,
                    &stops->strings[stops->count]);
}

void dn_stop_strings_free(dn_stop_strings *stops)
{
    for (size_t i = 0; i < stops->count; i++) {
        free(stops->strings[i].text);
        free(stops->strings[i].fallback);
    }
    free(stops->strings);
}

const dn_stop_string *dn_stop_strings_advance(const dn_stop_strings *stops, uint16_t *matched,
                                              char byte)
{
    const dn_stop_string *complete = NULL;
    for (size_t i = stops->count; i-- > 0;) {
        matched[i] = step(&stops->strings[i], matched[i], byte);
        if (matched[i] == stops->strings[i].length)
            complete = &stops->strings[i];
    }
    return complete;
}

size_t dn_stop_strings_pending(const dn_stop_strings *stops, const uint16_t *matched)
{
    size_t pending = 0;
    for (size_t i = 0; i < stops->count; i++)
        pending = dn_max(pending, matched[i]);
    return pending;
}
