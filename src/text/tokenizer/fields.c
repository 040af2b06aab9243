#include "text/tokenizer/fields.h"

#include "base/utf8.h"

#include <stdarg.h>
#include <stdio.h>

dn_text_span dn_value_span(dn_fields *fields, const char *key, json_object *value)
{
    if (json_object_is_type(value, json_type_string)) {
        dn_text_span text = {json_object_get_string(value),
                             (size_t)json_object_get_string_len(value)};
        if (dn_utf8_valid_length(text.data, text.length) == text.length)
            return text;
        dn_fields_fail(fields, key, "%s is not valid UTF-8", key);
    }
    dn_fields_reject(fields, key, "a string", value);
    return (dn_text_span){"", 0};
}

dn_text_span dn_field_step_text(dn_fields *fields, const char *key)
{
    dn_field_require(fields, key);
    dn_text_span text = dn_value_span(fields, key, dn_json_get(fields->object, key));
    if (text.length > DN_MAX_STEP_TEXT_BYTES)
        dn_fields_fail(fields, key, "%s is longer than the limit of %d bytes", key,
                       DN_MAX_STEP_TEXT_BYTES);
    return text;
}

dn_text_span dn_field_character(dn_fields *fields, const char *key)
{
    dn_text_span text = dn_field_step_text(fields, key);
    if (dn_utf8_count_characters(text.data, text.length) != 1)
        dn_fields_reject(fields, key, "one character", dn_json_get(fields->object, key));
    return text;
}

void dn_fields_refuse(dn_fields *fields, const char *format, ...)
{
    if (fields->status != DUNLIN_OK)
        return;
    char what[160];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(what, sizeof what, format, arguments);
    va_end(arguments);
    fields->status = dn_fail(fields->error, DUNLIN_ERROR_UNSUPPORTED, "%s is not supported", what);
}

static dunlin_status read_step(const json_object *step, const dn_section *section, void *built,
                               size_t *step_count, dunlin_error *error)
{
    dn_fields fields = {.object = step, .error = error};
    dn_field_require(&fields, "type");
    const char *type = dn_field_string(&fields, "type", "");
    DN_TRY(fields.status);
    if (strcmp(type, "Sequence") == 0) {
        dn_field_require(&fields, section->list_key);
        json_object *list = dn_field_array(&fields, section->list_key);
        for (size_t i = 0; i < dn_json_length(list); i++)
            DN_TRY(
                read_step(json_object_array_get_idx(list, i), section, built, step_count, error));
        return fields.status;
    }
    if (++*step_count > DN_MAX_SECTION_STEPS)
        return dn_fail(error, DUNLIN_ERROR_INVALID, "more steps than the limit of %d",
                       DN_MAX_SECTION_STEPS);
    for (size_t i = 0; i < section->reader_count; i++) {
        if (strcmp(type, section->readers[i].type) != 0)
            continue;
        section->readers[i].read(&fields, built);
        if (fields.status != DUNLIN_OK)
            dn_error_prefix(error, "%s", type);
        return fields.status;
    }
    dn_fields_refuse(&fields, "type %.60s", type);
    return fields.status;
}

dunlin_status dn_read_section(const json_object *root, const dn_section *section, void *built,
                              dunlin_error *error)
{
    json_object *step = dn_json_get(root, section->key);
    size_t step_count = 0;
    dunlin_status status = step ? read_step(step, section, built, &step_count, error) : DUNLIN_OK;
    if (status != DUNLIN_OK)
        dn_error_prefix(error, "%s", section->key);
    return status;
}
