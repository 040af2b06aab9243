#include "text/tokenizer/steps/post_processor.h"

#include <stdlib.h>

enum { MAX_TEMPLATE_TOKENS = 1024 };

static int32_t read_id(dn_fields *fields, const char *key, json_object *value)
{
    int32_t id = json_object_get_int(value);
    if (!json_object_is_type(value, json_type_int) || id < 0 || id > DN_MAX_TOKEN_ID)
        dn_fields_reject(fields, key, "a token id", value);
    return id;
}

static void append_id(dn_fields *fields, json_object *value, dn_id_list *list)
{
    int32_t id = read_id(fields, "ids", value);
    if (list->count == MAX_TEMPLATE_TOKENS)
        dn_fields_fail(fields, "ids", "more tokens than the limit of %d", MAX_TEMPLATE_TOKENS);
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
        append_id(fields, json_object_array_get_idx(ids, i), list);
}

/* Notes the type of an item that starts `offset` tokens into `part`. */
static void note_type(const json_object *item, size_t part, size_t offset,
                      dn_token_template *template)
{
    int type = json_object_get_int(dn_json_get(item, "type_id"));
    bool has_begun = template->type_1_part < DN_TEMPLATE_PARTS;
    if (type == 1 && !has_begun) {
        template->type_1_part = part;
        template->type_1_offset = offset;
    } else if (type != has_begun) {
        template->has_other_types = true;
    }
}

/* `texts` has the letters of the texts that the template must hold, in their order. */
static void read_items(dn_fields *fields, const char *key, const char *texts,
                       dn_token_template *template)
{
    json_object *items = dn_field_array(fields, key);
    size_t seen = 0, wanted = strlen(texts);
    template->type_1_part = DN_TEMPLATE_PARTS;
    for (size_t i = 0; i < dn_json_length(items); i++) {
        json_object *item = json_object_array_get_idx(items, i);
        json_object *special = dn_json_get(item, "SpecialToken"),
                    *text = dn_json_get(item, "Sequence");
        const char *name = dn_json_text(special, "id"), *letter = dn_json_text(text, "id");
        size_t gap = seen < wanted ? seen : wanted;
        if (name) {
            note_type(special, 2 * gap, template->added[gap].count, template);
            append_special(fields, name, &template->added[gap]);
        } else if (letter && strlen(letter) == 1 && strchr(texts, *letter)) {
            if (seen < wanted && *letter != texts[seen])
                dn_fields_refuse(fields, "this order of texts");
            note_type(text, 2 * seen++ + 1, 0, template);
        } else {
            dn_fields_reject(fields, key,
                             wanted == 1 ? "made of SpecialToken and Sequence A"
                                         : "made of SpecialToken and Sequence A and B",
                             item);
        }
    }
    if (seen != wanted)
        dn_fields_refuse(fields, "a template that holds a text %zu times", seen);
}

static void read_template(dn_fields *fields, void *built)
{
    dn_post_processor *processor = built;
    claim_template(fields, processor);
    read_items(fields, "single", "A", &processor->single);
    dn_fields pair = {.object = fields->object, .error = &processor->pair_failure};
    read_items(&pair, "pair", "AB", &processor->pair);
    if (pair.status == DUNLIN_ERROR_MEMORY)
        dn_fields_fail_memory(fields);
}

bool dn_post_processor_make(dn_post_processor *processor, dn_pair_style style, int32_t cls,
                            int32_t sep)
{
    dn_id_list *single = processor->single.added, *pair = processor->pair.added;
    const int32_t seps[] = {sep, sep};
    if (style == DN_ROBERTA_PAIRS)
        processor->pair.type_1_part = DN_TEMPLATE_PARTS;
    return dn_id_list_append(&single[0], &cls, 1) && dn_id_list_append(&single[1], seps, 1) &&
           dn_id_list_append(&pair[0], &cls, 1) &&
           dn_id_list_append(&pair[1], seps, style == DN_ROBERTA_PAIRS ? 2 : 1) &&
           dn_id_list_append(&pair[2], seps, 1);
}

/* Reads a member of the form [name, id]. */
static int32_t read_named(dn_fields *fields, const char *key)
{
    json_object *pair = dn_field_array(fields, key);
    return read_id(fields, key,
                   dn_json_length(pair) == 2 ? json_object_array_get_idx(pair, 1) : pair);
}

static void read_cls_and_sep(dn_fields *fields, void *built)
{
    claim_template(fields, built);
    bool is_bert = strcmp(dn_field_string(fields, "type", ""), "BertProcessing") == 0;
    int32_t cls = read_named(fields, "cls"), sep = read_named(fields, "sep");
    if (!dn_post_processor_make(built, is_bert ? DN_BERT_PAIRS : DN_ROBERTA_PAIRS, cls, sep))
        dn_fields_fail_memory(fields);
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
    /* Unless a step says otherwise, the second text is where type 1 starts. */
    processor->single.type_1_part = DN_TEMPLATE_PARTS;
    processor->pair.type_1_part = 3;
    return dn_read_section(root, &section, processor, error);
}

static dunlin_status check_ids(const dn_token_template *template, size_t size, dunlin_error *error)
{
    for (size_t gap = 0; gap < DN_COUNT(template->added); gap++) {
        const dn_id_list *list = &template->added[gap];
        for (size_t i = 0; i < list->count; i++)
            if ((size_t)list->ids[i] >= size)
                return dn_fail_field(error, "post_processor",
                                     "post_processor adds the id %d, but the last token is %zu",
                                     list->ids[i], size - 1);
    }
    return DUNLIN_OK;
}

dunlin_status dn_post_processor_finish(dn_post_processor *processor, size_t size,
                                       dunlin_error *error)
{
    if (processor->pair_failure.status == DUNLIN_OK)
        (void)check_ids(&processor->pair, size, &processor->pair_failure);
    return check_ids(&processor->single, size, error);
}

void dn_post_processor_free(dn_post_processor *processor)
{
    for (size_t gap = 0; gap < DN_COUNT(processor->single.added); gap++) {
        free(processor->single.added[gap].ids);
        free(processor->pair.added[gap].ids);
    }
}
