#include "text/tokenizer/models/token_model.h"

#include <stdlib.h>

/* Old files leave the type out. */
static const char *implied_type(const json_object *model)
{
    if (dn_json_get(model, "merges"))
        return "BPE";
    if (json_object_is_type(dn_json_get(model, "vocab"), json_type_array))
        return "Unigram";
    return dn_json_get(model, "max_input_chars_per_word") ? "WordPiece" : "WordLevel";
}

dn_token_model_kind dn_token_model_read_kind(dn_fields *fields)
{
    static const char *const names[] = {
        [DN_BPE] = "BPE", [DN_WORDPIECE] = "WordPiece", [DN_UNIGRAM] = "Unigram"};
    const char *type = dn_field_string(fields, "type", implied_type(fields->object));
    for (size_t kind = 0; kind < DN_COUNT(names); kind++)
        if (strcmp(type, names[kind]) == 0)
            return (dn_token_model_kind)kind;
    dn_fields_refuse(fields, "type %.60s", type);
    return DN_BPE;
}

dunlin_status dn_token_model_read(dn_fields *fields, dn_text_span vocab, dn_text_span merges,
                                  dn_token_model *model)
{
    if (model->kind == DN_BPE)
        return dn_bpe_read(fields, vocab, merges, &model->vocabulary, &model->bpe);
    if (model->kind == DN_UNIGRAM)
        return dn_unigram_read(fields, vocab, &model->vocabulary, &model->unigram);
    DN_TRY(dn_token_table_read(vocab, &model->vocabulary, fields->error));
    return dn_wordpiece_read(fields, &model->vocabulary, &model->wordpiece);
}

void dn_token_model_free(dn_token_model *model)
{
    dn_token_table_free(&model->vocabulary);
    dn_bpe_free(&model->bpe);
    dn_wordpiece_free(&model->wordpiece);
    dn_unigram_free(&model->unigram);
}

dunlin_status dn_encode_word(dn_word_encoder *encoder, dn_text_span word, dn_id_list *tokens,
                             dunlin_error *error)
{
    const dn_token_model *model = encoder->model;
    if (word.length > INT32_MAX)
        return dn_fail(error, DUNLIN_ERROR_INVALID, "a word is longer than the limit of 2 GB");
    if (model->kind == DN_WORDPIECE)
        return dn_wordpiece_encode(&model->wordpiece, word, tokens, error);
    if (model->kind == DN_UNIGRAM)
        return dn_unigram_encode(&model->unigram, &encoder->lattice, word, tokens, error);
    encoder->merger.bpe = &model->bpe;
    return dn_merge_word(&encoder->merger, word, tokens, error);
}

void dn_word_encoder_free(dn_word_encoder *encoder)
{
    dn_bpe_merger_free(&encoder->merger);
    free(encoder->lattice.nodes);
}
