#include "server/agents/places.h"

#include <stdio.h>
#include <string.h>

/* Past `name` and an index in brackets, or NULL. */
static const char *skip_indexed(const char *text, const char *name)
{
    if (!text || strncmp(text, name, strlen(name)) != 0)
        return NULL;
    text += strlen(name);
    text += strspn(text, "0123456789");
    return *text == ']' ? text + 1 : NULL;
}

static void replace(dunlin_error *error, const char *start, const char *end, const char *own)
{
    dunlin_error cause = *error;
    dn_error_set(error, cause.status, cause.field, "%.*s%s%s", (int)(start - error->message),
                 cause.message, own, cause.message + (end - error->message));
}

static const char *own_place(const json_object *places, const char *start, const char *end)
{
    char key[64];
    snprintf(key, sizeof key, "%.*s", (int)(end - start), start);
    return dn_json_text(places, key);
}

static void restate_place(const json_object *places, dunlin_error *error)
{
    const char *start = strstr(error->message, "messages[");
    const char *message_end = skip_indexed(start, "messages[");
    const char *part_end = skip_indexed(message_end, ".content[");
    part_end = part_end ? part_end : skip_indexed(message_end, ".tool_calls[");
    const char *own = part_end ? own_place(places, start, part_end) : NULL;
    if (!own && message_end)
        own = own_place(places, start, message_end);
    if (own)
        replace(error, start, part_end ? part_end : message_end, own);
}

void dn_restate_refusal(const json_object *given, dunlin_error *error)
{
    json_object *places = dn_json_get(given, DN_PLACES);
    const char *own = dn_json_text(places, error->field);
    size_t length = strlen(error->field);
    restate_place(places, error);
    if (!own)
        return;
    if (strncmp(error->message, error->field, length) == 0)
        replace(error, error->message, error->message + length, own);
    snprintf(error->field, sizeof error->field, "%s", own);
}
