/* Joins what messages say into the builder's string, each byte with its origin. An image
 * ends the string, and both become the builder's parts. */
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
/* The same as a part of that type, with the other members of `source`, which may be NULL. */
json_object *dn_take_part(dn_chat_builder *build, json_object *source, const char *type);
/* Gives all that was joined around images, as a list. */
json_object *dn_take_parts(dn_chat_builder *build);
/* What templates expect for an image, which is the next in the prompt. */
json_object *dn_image_part(dn_chat_builder *build, const dn_chat_piece *piece);

static inline bool dn_has_joined(const dn_chat_builder *build)
{
    return build->text.length || build->parts;
}

#endif
