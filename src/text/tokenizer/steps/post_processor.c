#include "text/tokenizer/steps/post_processor.h"

#include <stdlib.h>

enum { MAX_TEMPLATE_TOKENS = 1024 };

static void append_id(dn_fields *fields, const char *key, json_object *value, dn_id_list *list)
{
    int32_t id = json_object_get_int(value);
    if (!json_object_is_type(value, json_type_int) || id < 0 || id > DN_MAX_TOKEN_ID)
        dn_fields_reject(fields, key, "a token id", value);
    else if (list->count == MAX_TEMPLATE_TOKENS)
        dn_fields_fail(fields, key, "more tokens than the limit of %d", MAX_TEMPLATE_TOKENS);
    else if (!dn_id_list_append(list, &id, 1))
        dn_fields_fail_memory(fields);
}

static void claim_template(dn_fields *fields, dn_post_processor *processor)
{
    if (processor->has_template)
        dn_fields_refuse(fields, "a second step that adds tokens");
    processor->has_template = true;
}

static void append_special(dn_fields *fields, const char *name, dn_id_list *list)
{
    json_object *token = dn_json_get(dn_json_get(fields->object, "special_tokens"), name);
    json_object *ids = dn_json_get(token, "ids");
    if (!json_object_is_type(ids, json_type_array))
        dn_fields_fail(fields, "special_tokens", "special_tokens has no ids for %.60s", name);
    for (size_t i = 0; i < dn_json_length(ids) && fields->status == DUNLIN_OK; i++)
        append_id(fields, "ids", json_object_array_get_idx(ids, i), list);
}

static void read_template(dn_fields *fields, void *built)
{
    dn_post_processor *processor = built;
    claim_template(fields, processor);
    json_object *items = dn_field_array(fields, "single");
    size_t text_count = 0;
    for (size_t i = 0; i < dn_json_length(items); i++) {
        json_object *item = json_object_array_get_idx(items, i);
        const char *special = dn_json_text(dn_json_get(item, "SpecialToken"), "id");
        const char *text = dn_json_text(dn_json_get(item, "Sequence"), "id");
        if (special)
            append_special(fields, special, text_count ? &processor->after : &processor->before);
        else if (text && strcmp(text, "A") == 0)
            text_count++;
        else
            dn_fields_reject(fields, "single", "made of SpecialToken and Sequence A", item);
    }
    if (text_count != 1)
        dn_fields_refuse(fields, "a template that holds the text %zu times", text_count);
}

/* Reads a member of the form [name, id]. */
static void append_named(dn_fields *fields, const char *key, dn_id_list *list)
{
    json_object *pair = dn_field_array(fields, key);
    append_id(fields, key, dn_json_length(pair) == 2 ? json_object_array_get_idx(pair, 1) : pair,
              list);
}

static void read_cls_and_sep(dn_fields *fields, void *built)
{
    dn_post_processor *processor = built;
    claim_template(fields, processor);
    append_named(fields, "cls", &processor->before);
    append_named(fields, "sep", &processor->after);
}

/* It changes only offsets, which we do not report. */
static void read_byte_level(dn_fields *fields, void *built)
{
    (void)fields;
    (void)built;
}

dunlin_status dn_post_processor_read(const json_object *root, dn_post_processor *processor,
                                     dunlin_error *error)
{
    static const dn_step_reader readers[] = {
        {"TemplateProcessing", read_template},
        {"RobertaProcessing", read_cls_and_sep},
        {"BertProcessing", read_cls_and_sep},
        {"ByteLevel", read_byte_level},
    };
    static const dn_section section = {"post_processor", "processors", readers, DN_COUNT(readers)};
    return dn_read_section(root, &section, processor, error);
}

void dn_post_processor_free(dn_post_processor *processor)
{
    free(processor->before.ids);
    free(processor->after.ids);
}
