/* Rewrites another API's request as a chat completion's. Members that the API spells in its own way
 * move to call->given. The rest stay, so the chat route's extensions and refusals hold here too.
 *
 * After the first failure all of this goes on harmlessly, so one check at the end is enough. */
#ifndef DUNLIN_SERVER_AGENTS_TRANSLATION_H
#define DUNLIN_SERVER_AGENTS_TRANSLATION_H

#include "base/span.h"
#include "server/call.h"

typedef struct {
    dn_fields fields; /* of the members that were taken */
    json_object *chat, *given, *places;
    char place[160]; /* of what is being read, such as input[2].content[0] */

    /* The message that is being gathered, if it has a role. */
    const char *role;
    json_object *parts, *calls, *answered;
    dn_buffer reasoning;
    bool is_unfinished; /* its text was cut off */
    bool is_one_text;   /* its parts are such a text and how it went on */
} dn_translation;

/* The API's name for a field of a chat. */
typedef struct {
    const char *in_chat, *own;
} dn_field_name;

/* `own_keys`, which ends with NULL, are taken from the body. */
dn_translation dn_translation_begin(dn_call *call, const char *const *own_keys,
                                    dunlin_error *error);
/* `names` ends with {NULL}. */
dunlin_status dn_translation_end(dn_translation *in, const dn_field_name *names);

/* Reading. Messages name the place, and in it `key`, unless that is NULL. */

void dn_refuse_at(dn_translation *in, const char *key, const char *format, ...) DN_PRINTF(3, 4);
/* Refuses the object at the place for its type. `kind` is a noun. */
void dn_refuse_type(dn_translation *in, const char *kind, const char *type);
/* Refuses a member that asks for anything. */
void dn_refuse_member(dn_translation *in, const json_object *object, const char *key,
                      const char *reason);
/* These give NULL for a member of another type, which is a failure. */
json_object *dn_may_have(dn_translation *in, const json_object *object, const char *key,
                         json_type type);
json_object *dn_must_have(dn_translation *in, const json_object *object, const char *key,
                          json_type type);
/* A string member; without it `fallback`, or if that is NULL a failure and "". */
const char *dn_word_at(dn_translation *in, const json_object *object, const char *key,
                       const char *fallback);

typedef void dn_object_reader(dn_translation *in, json_object *object);
/* These read a member that is an object, or each object of one that is a list, if it is there. */
void dn_read_object(dn_translation *in, const json_object *parent, const char *key,
                    dn_object_reader *read);
void dn_read_each(dn_translation *in, const json_object *parent, const char *key,
                  dn_object_reader *read);
/* As dn_read_each, but a string is added to the message as text. */
void dn_read_content(dn_translation *in, const json_object *parent, const char *key,
                     dn_object_reader *read);

/* Building. */

/* These take over `value`, for which NULL is a failed allocation. They give it, or NULL. */
json_object *dn_put(dn_translation *in, json_object *object, const char *key, json_object *value);
json_object *dn_push(dn_translation *in, json_object *list, json_object *value);
/* Shares `value`, if it is not NULL. */
void dn_put_shared(dn_translation *in, json_object *object, const char *key, json_object *value);
void dn_put_word(dn_translation *in, json_object *object, const char *key, const char *word);
/* The member, which is made an empty list or object if it is absent. */
json_object *dn_child(dn_translation *in, json_object *object, const char *key, json_type type);
/* Frees the text. NULL if it had failed. */
json_object *dn_string_of(dn_buffer *text);
dn_text_span dn_span_of_string(json_object *string);

/* Ends any message, and with a role begins the next. */
void dn_begin_message(dn_translation *in, const char *role);
void dn_begin_result(dn_translation *in, json_object *call_id);
/* Begins an answer, unless what comes next belongs to the one being gathered. */
void dn_join_answer(dn_translation *in, bool is_call);
bool dn_is_gathering(const dn_translation *in, const char *role);
/* These share their arguments, and pass over NULL. `arguments` is an object, or its text. */
void dn_add_text(dn_translation *in, json_object *text);
void dn_add_image(dn_translation *in, json_object *url);
void dn_add_reasoning(dn_translation *in, json_object *text);
void dn_add_past_call(dn_translation *in, json_object *id, json_object *name,
                      json_object *arguments);
/* Lets the reply go on with the message being gathered, if that is an answer's text. */
void dn_continue_answer(dn_translation *in);

/* Gives the tool's "function". */
json_object *dn_add_tool(dn_translation *in, json_object *name, json_object *description,
                         json_object *parameters, json_object *strict);
/* Makes `object`, a choice of tools or an entry of one, name a function. */
void dn_name_function(dn_translation *in, json_object *object, json_object *name);

#endif
