/* Turns the text of a flag's value into JSON, checking its type and range. */
#include "base/span.h"
#include "cli/flags/flags.h"
#include "text/chat_template.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Python and YAML allow 32_768. */
static bool read_integer(const char *text, int64_t *value)
{
    char digits[64], *end;
    size_t length = 0;
    for (; *text && length + 1 < sizeof digits; text++)
        if (*text != '_' || length == 0)
            digits[length++] = *text;
    digits[length] = '\0';
    errno = 0;
    *value = strtoll(digits, &end, 10);
    return end != digits && *end == '\0' && *text == '\0' && errno == 0;
}

bool dn_parse_size(const char *text, int64_t *value)
{
    static const char suffixes[] = "kmgtKMGT";
    if (read_integer(text, value))
        return true;
    char *end;
    double number = strtod(text, &end);
    const char *suffix = end != text && end[0] && !end[1] ? strchr(suffixes, end[0]) : NULL;
    if (!suffix)
        return false;
    ptrdiff_t index = suffix - suffixes;
    number = round(number * pow(index < 4 ? 1000 : 1024, (double)(index % 4 + 1)));
    if (!(fabs(number) < 0x1p62))
        return false;
    *value = (int64_t)number;
    return true;
}

static dunlin_status check_range(const dn_flag *flag, const char *origin, const char *text,
                                 double value, dunlin_error *error)
{
    if (flag->nonzero && value == 0)
        return dn_fail_usage(error, "%s cannot be 0", origin);
    if (flag->least == flag->most || (value >= flag->least && value <= flag->most))
        return DUNLIN_OK;
    if (value < flag->least && flag->most >= INT32_MAX)
        return dn_fail_usage(error, "%s must be at least %.0f, not %s", origin, flag->least, text);
    return dn_fail_usage(error, "%s must be from %.0f to %.0f, not %s", origin, flag->least,
                         flag->most, text);
}

static dunlin_status parse_integer(const dn_flag *flag, const char *origin, const char *text,
                                   json_object **value, dunlin_error *error)
{
    int64_t integer;
    bool is_size = flag->type == DN_FLAG_SIZE;
    if (!(is_size ? dn_parse_size(text, &integer) : read_integer(text, &integer)))
        return dn_fail_usage(error, "%s must be %s, not '%s'", origin,
                             is_size ? "a count such as 4096, 4K or 1.5m" : "a 64-bit integer",
                             text);
    DN_TRY(check_range(flag, origin, text, (double)integer, error));
    *value = json_object_new_int64(integer);
    return DUNLIN_OK;
}

static dunlin_status parse_number(const dn_flag *flag, const char *origin, const char *text,
                                  json_object **value, dunlin_error *error)
{
    char *end;
    double number = strtod(text, &end);
    if (end == text || *end != '\0' || !isfinite(number))
        return dn_fail_usage(error, "%s must be a number, not '%s'", origin, text);
    DN_TRY(check_range(flag, origin, text, number, error));
    *value = json_object_new_double(number);
    return DUNLIN_OK;
}

/* Read at once, so that a misspelt file is refused before any download. */
static dunlin_status parse_template(const char *text, json_object **value, dunlin_error *error)
{
    dn_buffer source = {0};
    dunlin_status status = dn_read_chat_template(text, &source, error);
    if (status == DUNLIN_OK)
        *value = json_object_new_string(dn_text_span_of(&source).data);
    dn_buffer_free(&source);
    return status;
}

static dunlin_status parse_object(const char *origin, const char *text, json_object **value,
                                  dunlin_error *error)
{
    dunlin_error cause;
    if (dn_json_parse(text, strlen(text), origin, value, &cause) != DUNLIN_OK)
        return dn_fail_usage(error, "%s", cause.message);
    return DUNLIN_OK;
}

dunlin_status dn_parse_value(const dn_flag *flag, const char *origin, const char *text,
                             json_object **value, dunlin_error *error)
{
    *value = NULL;
    bool is_choice = flag->choices && dn_among(flag->choices, text);
    if (flag->choices && !is_choice && flag->type != DN_FLAG_JSON)
        return dn_fail_usage(error, "%s must be one of %s, not '%s'", origin, flag->choices, text);
    if (flag->type == DN_FLAG_SIZE && strcasecmp(text, "auto") == 0)
        return DUNLIN_OK;

    if (flag->type == DN_FLAG_INTEGER || flag->type == DN_FLAG_SIZE)
        DN_TRY(parse_integer(flag, origin, text, value, error));
    else if (flag->type == DN_FLAG_NUMBER)
        DN_TRY(parse_number(flag, origin, text, value, error));
    else if (flag->type == DN_FLAG_TEMPLATE)
        DN_TRY(parse_template(text, value, error));
    else if (flag->type == DN_FLAG_JSON && !is_choice)
        DN_TRY(parse_object(origin, text, value, error));
    else
        *value = json_object_new_string(text);
    return *value ? DUNLIN_OK : dn_fail_memory(error);
}
