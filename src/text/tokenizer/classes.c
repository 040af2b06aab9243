#include "text/tokenizer/classes.h"

#include "base/words.h"

struct dn_tokenizer_class {
    const char *names;       /* in tokenizer_class */
    const char *model_types; /* that have it if none is named */
    dn_token_model_kind kind;
    const char *special_tokens; /* JSON */
    /* Prints the sections as JSON, with only the options of "model". */
    void (*print_sections)(dn_fields *settings, const dn_tokenizer_config *config,
                           const json_object *root, dn_buffer *out);
    dn_pair_style pairs;
    dn_token_role opening, closing;
};

static const char *flag(dn_fields *settings, const char *key, bool fallback)
{
    return dn_field_bool(settings, key, fallback) ? "true" : "false";
}

static void print_bert(dn_fields *settings, const dn_tokenizer_config *config,
                       const json_object *root, dn_buffer *out)
{
    (void)root;
    bool lowercase = dn_field_bool(settings, "do_lower_case", true);
    dn_buffer_printf(out,
                     "{'normalizer': {'type': \"BertNormalizer\", 'lowercase': %s,"
                     " 'strip_accents': %s, 'handle_chinese_chars': %s},"
                     " 'pre_tokenizer': {'type': \"BertPreTokenizer\"},"
                     " 'decoder': {'type': \"WordPiece\", 'prefix': \"##\"},"
                     " 'model': {'continuing_subword_prefix': \"##\", 'unk_token': ",
                     lowercase ? "true" : "false", flag(settings, "strip_accents", lowercase),
                     flag(settings, "tokenize_chinese_chars", true));
    json_object *unknown = dn_json_get(config->old_map, "unk_token");
    unknown = unknown ? unknown : dn_json_get(config->settings, "unk_token");
    json_object *content = dn_json_get(unknown, "content");
    dn_json_append(out, content ? content : unknown);
    dn_buffer_append_text(out, "}}");
}

static void print_roberta(dn_fields *settings, const dn_tokenizer_config *config,
                          const json_object *root, dn_buffer *out)
{
    (void)config;
    (void)root;
    dn_buffer_printf(out,
                     "{'pre_tokenizer': {'type': \"ByteLevel\", 'add_prefix_space': %s},"
                     " 'decoder': {'type': \"ByteLevel\"}, 'model': {}}",
                     flag(settings, "add_prefix_space", false));
}

static json_object *find_precompiled(json_object *normalizer)
{
    json_object *steps = dn_json_get(normalizer, "normalizers");
    for (size_t i = 0; i < dn_json_length(steps); i++)
        if (dn_json_get(json_object_array_get_idx(steps, i), "precompiled_charsmap"))
            return json_object_array_get_idx(steps, i);
    return dn_json_get(normalizer, "precompiled_charsmap") ? normalizer : NULL;
}

static void print_xlm_roberta(dn_fields *settings, const dn_tokenizer_config *config,
                              const json_object *root, dn_buffer *out)
{
    (void)config;
    const char *prefix = flag(settings, "add_prefix_space", true);
#define METASPACE "{'type': \"Metaspace\", 'replacement': \"▁\", 'add_prefix_space': %s}"
    dn_buffer_printf(out,
                     "{'pre_tokenizer': {'type': \"Sequence\", 'pretokenizers':"
                     " [{'type': \"WhitespaceSplit\"}, " METASPACE "]},"
                     " 'decoder': " METASPACE ", 'model': {'unk_id': 3}, 'normalizer': ",
                     prefix, prefix);
    dn_json_append(out, find_precompiled(dn_json_get(root, "normalizer")));
    dn_buffer_append_byte(out, '}');
}

static const char bert_tokens[] =
    "{'unk_token': \"[UNK]\", 'sep_token': \"[SEP]\", 'pad_token': \"[PAD]\","
    " 'cls_token': \"[CLS]\", 'mask_token': \"[MASK]\"}";
static const char roberta_tokens[] =
    "{'bos_token': \"<s>\", 'eos_token': \"</s>\", 'unk_token': \"<unk>\", 'sep_token': \"</s>\","
    " 'pad_token': \"<pad>\", 'cls_token': \"<s>\", 'mask_token': \"<mask>\"}";

static const dn_tokenizer_class classes[] = {
    {"BertTokenizer|BertTokenizerFast|DistilBertTokenizer|DistilBertTokenizerFast|"
     "ElectraTokenizer|ElectraTokenizerFast",
     "bert|distilbert|electra", DN_WORDPIECE, bert_tokens, print_bert, DN_BERT_PAIRS, DN_CLS_TOKEN,
     DN_SEP_TOKEN},
    {"RobertaTokenizer|RobertaTokenizerFast", "roberta", DN_BPE, roberta_tokens, print_roberta,
     DN_ROBERTA_PAIRS, DN_CLS_TOKEN, DN_SEP_TOKEN},
    {"XLMRobertaTokenizer|XLMRobertaTokenizerFast", "xlm-roberta", DN_UNIGRAM, roberta_tokens,
     print_xlm_roberta, DN_ROBERTA_PAIRS, DN_BOS_TOKEN, DN_EOS_TOKEN},
};

dunlin_status dn_tokenizer_class_find(const char *folder, const dn_tokenizer_config *config,
                                      dn_token_model_kind kind, bool only_vocabulary,
                                      const dn_tokenizer_class **class, dunlin_error *error)
{
    *class = NULL;
    json_object *model = NULL;
    const char *name = dn_json_text(config->settings, "tokenizer_class");
    if (!name)
        DN_TRY(dn_json_load_optional(folder, "config.json", &model, error));
    name = name ? name : dn_json_text(model, "tokenizer_class");
    const char *type = dn_json_text(model, "model_type");
    for (const dn_tokenizer_class *row = classes; row < classes + DN_COUNT(classes); row++)
        if (row->kind == kind && (name   ? dn_among(row->names, name)
                                  : type ? dn_among(row->model_types, type)
                                         : only_vocabulary))
            *class = row;
    dunlin_status status = DUNLIN_OK;
    if (only_vocabulary && !*class)
        status = dn_fail(error, DUNLIN_ERROR_UNSUPPORTED,
                         "%s has no tokenizer.json, and a vocab.txt is supported only for "
                         "BertTokenizer, not for %.100s",
                         folder, name ? name : type);
    json_object_put(model);
    return status;
}

static dunlin_status add_special_tokens(const dn_tokenizer_class *class, json_object *settings,
                                        dunlin_error *error)
{
    json_object *tokens;
    DN_TRY(dn_json_parse(class->special_tokens, strlen(class->special_tokens), "special tokens",
                         &tokens, error));
    dunlin_status status = DUNLIN_OK;
    json_object_iter token;
    json_object_object_foreachC(tokens, token)
    {
        if (status == DUNLIN_OK && !dn_json_get(settings, token.key))
            status = dn_json_set(settings, token.key, json_object_get(token.val), error);
    }
    json_object_put(tokens);
    return status;
}

static dunlin_status build_sections(const dn_tokenizer_class *class,
                                    const dn_tokenizer_config *config, const json_object *root,
                                    json_object **sections, dunlin_error *error)
{
    dn_fields settings = {.object = config->settings, .error = error};
    dn_buffer text = {0};
    class->print_sections(&settings, config, root, &text);
    if (text.failed)
        dn_fields_fail_memory(&settings);
    dunlin_status status = settings.status;
    if (status == DUNLIN_OK)
        status = dn_json_parse(text.data, text.length, "its sections", sections, error);
    dn_buffer_free(&text);
    return status;
}

dunlin_status dn_tokenizer_class_prepare(const dn_tokenizer_class *class,
                                         dn_tokenizer_config *config, dn_tokenizer *tokenizer,
                                         dunlin_error *error)
{
    json_object *sections = NULL;
    DN_TRY(add_special_tokens(class, config->settings, error));
    DN_TRY(build_sections(class, config, tokenizer->root, &sections, error));
    json_object *added = dn_json_get(tokenizer->root, "added_tokens");
    dunlin_status status = DUNLIN_OK;
    if (added && !dn_json_get(config->settings, "added_tokens_decoder"))
        status = dn_json_set(sections, "added_tokens", json_object_get(added), error);
    json_object_put(tokenizer->root);
    tokenizer->root = sections;
    tokenizer->model.unigram.exact_scores = true;
    return status;
}

dunlin_status dn_tokenizer_class_finish(const dn_tokenizer_class *class, dn_tokenizer *tokenizer,
                                        dunlin_error *error)
{
    int32_t opening = tokenizer->roles[class->opening], closing = tokenizer->roles[class->closing];
    if (opening < 0 || closing < 0)
        return dn_fail(error, DUNLIN_ERROR_INVALID, "%s must not be empty",
                       dn_token_role_names[opening < 0 ? class->opening : class->closing]);
    return dn_post_processor_make(&tokenizer->post_processor, class->pairs, opening, closing)
               ? DUNLIN_OK
               : dn_fail_memory(error);
}
