/* A tokenizer without its model, and what a tokenizer tells of itself. */
#include "api/preparation.h"
#include "base/floats.h"
#include "text/tokenizer/describe.h"

static dunlin_status open_text(dunlin_model *model, const char *name, dunlin_error *error)
{
    dn_error_set(&model->vision.refusal, DUNLIN_ERROR_UNSUPPORTED, NULL,
                 "a tokenizer that was opened without its model takes no images");
    if (!model->options.tokenizer)
        DN_TRY(dn_source_open(name, &model->options.hub, &model->target.source, error));
    DN_TRY(dn_model_fetch_text(model, error));
    DN_TRY(dn_model_read_text(model, error));
    return dn_model_need_tokenizer(model, error);
}

dunlin_status dunlin_open_tokenizer(const char *name, const char *options_json,
                                    const dunlin_model **tokenizer, dunlin_error *error)
{
    DN_DEFAULT_FLOATS;
    dunlin_model *model;
    dunlin_status status = dn_model_create(name, options_json, &model, error);
    if (status == DUNLIN_OK)
        status = open_text(model, name, error);
    *tokenizer = status == DUNLIN_OK ? model : NULL;
    if (status != DUNLIN_OK)
        dunlin_close(model);
    return status;
}

void dunlin_close_tokenizer(const dunlin_model *tokenizer)
{
    dunlin_close((dunlin_model *)tokenizer);
}

dunlin_status dunlin_describe_tokenizer(const dunlin_model *model, bool with_tokens,
                                        char **report_json, dunlin_error *error)
{
    DN_DEFAULT_FLOATS;
    *report_json = NULL;
    DN_TRY(dn_model_need_tokenizer(model, error));
    dn_buffer out = {0};
    dn_buffer_append_byte(&out, '{');
    dn_describe_tokenizer(model->tokenizer, &out);
    if (with_tokens)
        dn_describe_vocabulary(model->tokenizer, &out);
    dn_chat_template_describe(model->chat_template, &out);
    dunlin_status status = dn_describe_tokenizer_files(dn_model_text_folder(model), &out, error);
    dn_buffer_append_byte(&out, '}');
    if (status == DUNLIN_OK && !(*report_json = dn_buffer_take(&out)))
        status = dn_fail_memory(error);
    dn_buffer_free(&out);
    return status;
}
