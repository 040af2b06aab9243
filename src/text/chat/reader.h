/* What the readers of a chat and of its messages share. After the first failure, which `fields`
 * keeps, they stop soon and add nothing. */
#ifndef DUNLIN_TEXT_CHAT_READER_H
#define DUNLIN_TEXT_CHAT_READER_H

#include "text/chat/chat.h"
#include "text/jinja/value.h"

typedef struct {
    dn_chat *chat;
    dn_fields fields;
    size_t index; /* of the message being read */
    dn_chat_message *message;
    bool follows_user;        /* system messages aside */
    dn_json_reader arguments; /* all calls share its limits */
} dn_chat_reader;

static inline bool dn_reader_is_sound(const dn_chat_reader *in)
{
    return in->fields.status == DUNLIN_OK;
}

uint32_t dn_reader_add_origin(dn_chat_reader *in, dn_chat_origin origin);
void dn_read_message(dn_chat_reader *in, json_object *source);
/* Whether the template has `before` and then `word` in quotes. */
bool dn_template_quotes(const dn_chat *chat, const char *before, dn_value word);

#endif
