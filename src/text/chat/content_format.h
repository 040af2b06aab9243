/* Whether a template takes a message's content as a string or as a list of parts. */
#ifndef DUNLIN_TEXT_CHAT_CONTENT_FORMAT_H
#define DUNLIN_TEXT_CHAT_CONTENT_FORMAT_H

typedef enum { DN_CONTENT_AUTO, DN_CONTENT_STRING, DN_CONTENT_PARTS } dn_content_format;
#define DN_CONTENT_FORMAT_NAMES "auto", "string", "openai"

#endif
