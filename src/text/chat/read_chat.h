/* Reads a chat: checks its types, and notes where each thing that it says comes from. */
#ifndef DUNLIN_TEXT_CHAT_READ_CHAT_H
#define DUNLIN_TEXT_CHAT_READ_CHAT_H

#include "text/chat/chat.h"

/* Fills in a chat that has only `template` and `is_literal`. Free it also after a failure. */
dunlin_status dn_chat_read(dn_chat *chat, json_object *source, dunlin_error *error);

#endif
