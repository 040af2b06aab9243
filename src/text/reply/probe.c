#include "text/reply/probe.h"

#include "text/reply/parser.h"

#include <stdlib.h>
#include <string.h>

#define NAME "sample_tool"
#define TOOLS                                                                                      \
    "[{\"type\":\"function\",\"function\":{\"name\":\"" NAME "\",\"description\":\"A sample.\","   \
    "\"parameters\":{\"type\":\"object\",\"required\":[],\"properties\":{"                         \
    "\"place\":{\"type\":\"string\",\"description\":\"Where.\"},"                                  \
    "\"count\":{\"type\":\"integer\",\"description\":\"How many.\"}}}}}]"
#define CHAT_WITH(answer)                                                                          \
    "{\"add_generation_prompt\":false,\"tools\":" TOOLS ",\"messages\":["                          \
    "{\"role\":\"user\",\"content\":\"When?\"},{\"role\":\"assistant\"," answer "}]}"
#define CHAT_CALLING(arguments)                                                                    \
    CHAT_WITH("\"content\":\"\",\"tool_calls\":[{\"id\":\"sample001\",\"type\":\"function\","      \
              "\"function\":{\"name\":\"" NAME "\",\"arguments\":" arguments "}}]")
#define TEXT_ARGUMENT "{\"place\":\"Isle of Mull\"}"
#define NUMBER_ARGUMENT "{\"count\":7}"

/* Some templates forget the quotes around a string, and others take nothing but strings. */
static const struct {
    const char *chat, *key, *value;
} SAMPLES[] = {{CHAT_CALLING(TEXT_ARGUMENT), "place", "Isle of Mull"},
               {CHAT_CALLING(NUMBER_ARGUMENT), "count", "7"}};

typedef struct {
    dn_chat_renderer *render;
    const void *context;
    const dn_reasoning_format *reasoning;
    json_object *chat;          /* the last that was rendered */
    dn_buffer answered, called; /* a chat that ends in plain text, and the same with a call */
    const char *reply;          /* where the second parts from the first */
    bool failed;                /* to allocate */
} trial;

static bool render(trial *probe, const char *chat, dn_buffer *prompt)
{
    json_object_put(probe->chat);
    dn_buffer_free(prompt);
    dunlin_status status = dn_json_parse(chat, strlen(chat), "the sample", &probe->chat, NULL);
    if (status == DUNLIN_OK)
        status = probe->render(probe->context, probe->chat, prompt);
    probe->failed |= status == DUNLIN_ERROR_MEMORY || prompt->failed;
    return status == DUNLIN_OK && !prompt->failed && prompt->data;
}

static bool writes_call(trial *probe, size_t sample)
{
    if (!render(probe, SAMPLES[sample].chat, &probe->called))
        return false;
    const char *answered = probe->answered.data, *called = probe->called.data;
    size_t same = 0, start;
    while (called[same] && called[same] == answered[same])
        same++;
    /* They may part inside a marker. */
    for (start = same; start > 0 && !strchr("<>[]\n ", called[start - 1]);)
        start--;
    probe->reply = called + (start > 0 && strchr("<[", called[start - 1]) ? start - 1 : same);
    return strstr(probe->reply, NAME) != NULL;
}

static bool has_arguments(trial *probe, const char *text, size_t sample)
{
    json_object *arguments;
    probe->failed |= dn_json_parse(text, strlen(text), "", &arguments, NULL) == DUNLIN_ERROR_MEMORY;
    const char *value = json_object_get_string(dn_json_get(arguments, SAMPLES[sample].key));
    bool has = value && strcmp(value, SAMPLES[sample].value) == 0;
    json_object_put(arguments);
    return has;
}

static bool reads_back(trial *probe, const dn_tool_format *format, size_t sample)
{
    if (dn_has_channels(probe->reasoning) != (format->syntax == DN_CALL_AS_MESSAGE))
        return false;
    dn_reply_rules rules = {probe->reasoning, DN_IN_OPENING, format,
                            .tools = dn_json_get(probe->chat, "tools")};
    dn_reply_parser parser = dn_reply_parser_start(&rules);
    dn_reply_parser_push(&parser, probe->reply, strlen(probe->reply));
    dn_reply_parser_finish(&parser, false);
    probe->failed |= dn_reply_parser_failed(&parser);
    const dn_tool_call *call = parser.calls.items;
    bool reads = parser.calls.count > 0 && strcmp(call->name, NAME) == 0 &&
                 has_arguments(probe, call->arguments, sample);
    dn_reply_parser_free(&parser);
    return reads;
}

/* Formats with a signature come first: one that reads the sample, or else one that the prompt asks
 * the model for, although the template writes past calls in some other way. */
static const dn_tool_format *format_of_sample(trial *probe, size_t sample)
{
    const dn_tool_format *format;
    for (size_t i = 0; (format = dn_tool_format_at(i)); i++)
        if (format->signature && strstr(probe->called.data, format->signature) &&
            reads_back(probe, format, sample))
            return format;
    for (size_t i = 0; (format = dn_tool_format_at(i)); i++)
        if (format->signature ? strstr(probe->answered.data, format->signature) &&
                                    !strstr(probe->reply, format->begin)
                              : reads_back(probe, format, sample))
            return format;
    return NULL;
}

static const dn_tool_format *format_mentioned(const char *source)
{
    const dn_tool_format *format;
    for (size_t i = 0; (format = dn_tool_format_at(i)); i++)
        if (strstr(source, format->mention ? format->mention : format->signature))
            return format;
    return NULL;
}

dunlin_status dn_probe_tool_format(dn_chat_renderer *renderer, const void *context,
                                   const char *source, const dn_tool_format **format,
                                   dunlin_error *error)
{
    trial probe = {renderer, context, .reasoning = dn_reasoning_of_template(source)};
    *format = NULL;
    if (render(&probe, CHAT_WITH("\"content\":\"~\""), &probe.answered) && writes_call(&probe, 0)) {
        *format = format_of_sample(&probe, 0);
        if (!*format && writes_call(&probe, 1))
            *format = format_of_sample(&probe, 1);
    } else {
        *format = format_mentioned(source);
    }
    json_object_put(probe.chat);
    dn_buffer_free(&probe.answered);
    dn_buffer_free(&probe.called);
    return probe.failed ? dn_fail_memory(error) : DUNLIN_OK;
}
