/* Joins what messages say into the builder's string, each byte with its origin. */
#ifndef DUNLIN_TEXT_CHAT_JOIN_H
#define DUNLIN_TEXT_CHAT_JOIN_H

#include "text/chat/builder.h"

void dn_join_piece(dn_chat_builder *build, const dn_chat_piece *piece);
/* Adds a message's text or its thoughts, as a paragraph. */
void dn_join(dn_chat_builder *build, const dn_chat_message *message, bool thoughts);
/* These are for a template that knows no calls. They write Hermes' format, which is the one that
 * a required call is then held to. */
void dn_join_calls(dn_chat_builder *build, const dn_chat_message *message);
void dn_join_result(dn_chat_builder *build, const dn_chat_message *message);
/* Gives the string, and starts the next. */
json_object *dn_take_joined(dn_chat_builder *build);

#endif
