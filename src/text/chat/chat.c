#include "text/chat/chat.h"

#include <stdlib.h>

void dn_chat_free(dn_chat *chat)
{
    for (size_t i = 0; i < chat->call_count; i++)
        json_object_put(chat->calls[i].arguments);
    free(chat->messages);
    free(chat->pieces);
    free(chat->calls);
    free(chat->origins);
}

const dn_chat_piece *dn_chat_final_text(const dn_chat *chat)
{
    const dn_chat_message *last = &chat->messages[chat->message_count - 1];
    for (size_t i = last->first_piece + last->piece_count; i-- > last->first_piece;)
        if (!chat->pieces[i].is_thought && !chat->pieces[i].is_image)
            return &chat->pieces[i];
    return NULL;
}
