/* Assembles a tokenizer from its files. */
#include "text/tokenizer/parts.h"

#include "base/file.h"
#include "checkpoint/gguf.h"
#include "text/tokenizer/classes.h"
#include "text/tokenizer/encode_chat.h"
#include "text/tokenizer/models/tiktoken.h"

#include <stdlib.h>

/* In the order of preference. */
typedef enum { JSON_FILE, TIKTOKEN_FILE, VOCABULARY_FILE, NO_FILE } file_kind;
static const char *const file_names[] = {"tokenizer.json", DN_TIKTOKEN_FILE, "vocab.txt"};

typedef struct {
    dn_tokenizer *tokenizer;
    const char *folder, *path;
    file_kind file;
    dn_tokenizer_config config;
    const dn_tokenizer_class *class; /* or NULL */
    dunlin_error *error;
} loader;

/* Copies the text from *copied to the end of `member`, emptying that but for its line breaks, so
 * that errors in the rest keep their line numbers. */
static void copy_without(dn_buffer *out, const char **copied, dn_text_span member)
{
    if (member.length == 0)
        return;
    dn_buffer_append(out, *copied, (size_t)(member.data - *copied) + 1);
    for (size_t lines = dn_count_byte(member, '\n'); lines > 0; lines--)
        dn_buffer_append_byte(out, '\n');
    *copied = member.data + member.length - 1;
}

static dunlin_status parse_without(dn_text_span text, dn_text_span vocab, dn_text_span merges,
                                   const char *path, json_object **root, dunlin_error *error)
{
    dn_buffer rest = {0};
    const char *copied = text.data;
    bool vocab_first = vocab.data < merges.data;
    copy_without(&rest, &copied, vocab_first ? vocab : merges);
    copy_without(&rest, &copied, vocab_first ? merges : vocab);
    dn_buffer_append(&rest, copied, (size_t)(text.data + text.length - copied));
    dunlin_status status = rest.failed ? dn_fail_memory(error)
                                       : dn_json_parse(rest.data, rest.length, path, root, error);
    dn_buffer_free(&rest);
    return status;
}

static dunlin_status naming(const char *name, dunlin_status status, dunlin_error *error)
{
    if (status != DUNLIN_OK)
        dn_error_prefix(error, "%s", name);
    return status;
}

static dunlin_status naming_config(const loader *l, dunlin_status status)
{
    if (status != DUNLIN_OK)
        dn_error_prefix(l->error, "%s/tokenizer_config.json%s%s", l->folder,
                        l->config.old_map ? " or special_tokens_map.json" : "",
                        l->config.old_added ? " or added_tokens.json" : "");
    return status;
}

static dunlin_status apply_class(loader *l)
{
    DN_TRY(dn_tokenizer_class_find(l->folder, &l->config, l->tokenizer->model.kind,
                                   l->file == VOCABULARY_FILE, &l->class, l->error));
    if (!l->class)
        return DUNLIN_OK;
    return naming_config(l,
                         dn_tokenizer_class_prepare(l->class, &l->config, l->tokenizer, l->error));
}

static dn_fields model_fields(const loader *l)
{
    return (dn_fields){.object = dn_json_get(l->tokenizer->root, "model"), .error = l->error};
}

static dunlin_status read_kind(const loader *l)
{
    dn_fields fields = {.object = l->tokenizer->root, .error = l->error};
    dn_field_require(&fields, "model");
    dn_field_object(&fields, "model");
    DN_TRY(fields.status);
    fields = model_fields(l);
    l->tokenizer->model.kind = dn_token_model_read_kind(&fields);
    return naming("model", fields.status, l->error);
}

static dunlin_status read_steps(dn_tokenizer *tokenizer, dunlin_error *error)
{
    const json_object *root = tokenizer->root;
    DN_TRY(dn_normalizer_read(root, &tokenizer->normalizer, error));
    DN_TRY(dn_pre_tokenizer_read(root, &tokenizer->pre_tokenizer, error));
    DN_TRY(dn_post_processor_read(root, &tokenizer->post_processor, error));
    return dn_read_added_tokens(root, &tokenizer->model.vocabulary, &tokenizer->added, error);
}

static dunlin_status read_json(loader *l, dn_text_span text)
{
    dn_tokenizer *tokenizer = l->tokenizer;
    dn_text_span vocab, merges;
    dn_scan_model(text, &vocab, &merges);
    /* Without a vocabulary this is no tokenizer, and the usual reader says best what it is. */
    DN_TRY(vocab.length
               ? parse_without(text, vocab, merges, l->path, &tokenizer->root, l->error)
               : dn_json_load(l->folder, file_names[JSON_FILE], &tokenizer->root, l->error));
    DN_TRY(naming(l->path, read_kind(l), l->error));
    DN_TRY(apply_class(l));
    dn_fields fields = model_fields(l);
    dunlin_status status = dn_token_model_read(&fields, vocab, merges, &tokenizer->model);
    DN_TRY(naming(l->path, naming("model", status, l->error), l->error));
    return naming(l->path, read_steps(tokenizer, l->error), l->error);
}

static dunlin_status read_vocabulary(loader *l, dn_text_span text)
{
    dn_token_model *model = &l->tokenizer->model;
    model->kind = DN_WORDPIECE;
    DN_TRY(apply_class(l));
    dn_fields fields = model_fields(l);
    dunlin_status status = dn_token_table_read_lines(text, &model->vocabulary, l->error);
    if (status == DUNLIN_OK)
        status = dn_wordpiece_read(&fields, &model->vocabulary, &model->wordpiece);
    if (status == DUNLIN_OK)
        status = read_steps(l->tokenizer, l->error);
    return naming(l->path, status, l->error);
}

static dunlin_status read_file(loader *l)
{
    dn_buffer buffer = {0};
    size_t limit = l->file == TIKTOKEN_FILE ? DN_TIKTOKEN_MAX_FILE_BYTES : DN_JSON_MAX_FILE_BYTES;
    dunlin_status status = dn_is_gguf(l->folder)
                               ? dn_gguf_read_tokenizer(l->folder, &buffer, l->error)
                               : dn_read_text(l->path, limit, &buffer, l->error);
    dn_text_span text = dn_text_span_of(&buffer);
    if (status == DUNLIN_OK)
        status = l->file == JSON_FILE ? read_json(l, text)
                 : l->file == TIKTOKEN_FILE
                     ? dn_tiktoken_read(l->tokenizer, l->folder, text, l->config.settings, l->error)
                     : read_vocabulary(l, text);
    dn_buffer_free(&buffer);
    return status;
}

/* What has to wait until every added token is known. */
static dunlin_status finish(dn_tokenizer *tokenizer, dunlin_error *error)
{
    DN_TRY(dn_added_tokens_finish(&tokenizer->added, &tokenizer->normalizer, error));
    DN_TRY(dn_token_decoder_read(tokenizer->root, &tokenizer->model.vocabulary, &tokenizer->added,
                                 &tokenizer->decoder, error));
    return dn_post_processor_finish(&tokenizer->post_processor, tokenizer->decoder.size, error);
}

static dunlin_status load(loader *l)
{
    dn_tokenizer *tokenizer = l->tokenizer;
    DN_TRY(dn_tokenizer_config_load(l->folder, l->file == VOCABULARY_FILE, &l->config, l->error));
    DN_TRY(read_file(l));
    DN_TRY(naming_config(l, dn_read_added_config(&l->config, &tokenizer->model.vocabulary,
                                                 &tokenizer->added, tokenizer->roles, l->error)));
    if (l->class)
        DN_TRY(naming_config(l, dn_tokenizer_class_finish(l->class, tokenizer, l->error)));
    DN_TRY(dn_read_chat_spacing(tokenizer, l->folder, l->config.settings, l->error));
    return naming(l->path, finish(tokenizer, l->error), l->error);
}

static file_kind find_file(const char *folder)
{
    file_kind file = JSON_FILE;
    while (file < NO_FILE && !dn_file_exists(folder, file_names[file]))
        file++;
    return file;
}

bool dn_has_tokenizer(const char *folder)
{
    return dn_is_gguf(folder) ? dn_gguf_has_tokenizer(folder) : find_file(folder) != NO_FILE;
}

dunlin_status dn_tokenizer_load(const char *folder, dn_tokenizer **tokenizer, dunlin_error *error)
{
    *tokenizer = NULL;
    file_kind file = find_file(folder);
    if (file == NO_FILE && dn_is_folder(folder))
        return dn_fail(error, DUNLIN_ERROR_NOT_FOUND,
                       "%s has no tokenizer.json; transformers' save_pretrained writes one from "
                       "tokenizer.model or vocab.json",
                       folder);
    file = file == NO_FILE ? JSON_FILE : file;
    dn_tokenizer *built = calloc(1, sizeof *built);
    char *path = dn_is_gguf(folder) ? strdup(folder) : dn_format("%s/%s", folder, file_names[file]);
    loader l = {built, folder, path, file, .error = error};
    dunlin_status status = built && path ? load(&l) : dn_fail_memory(error);
    dn_tokenizer_config_free(&l.config);
    free(path);
    if (status == DUNLIN_OK)
        *tokenizer = built;
    else
        dn_tokenizer_free(built);
    return status;
}

void dn_tokenizer_free(dn_tokenizer *tokenizer)
{
    if (!tokenizer)
        return;
    dn_added_tokens_free(&tokenizer->added);
    dn_normalizer_free(&tokenizer->normalizer);
    dn_pre_tokenizer_free(&tokenizer->pre_tokenizer);
    dn_token_model_free(&tokenizer->model);
    dn_post_processor_free(&tokenizer->post_processor);
    dn_token_decoder_free(&tokenizer->decoder);
    json_object_put(tokenizer->root);
    free(tokenizer);
}

size_t dn_tokenizer_size(const dn_tokenizer *tokenizer)
{
    return tokenizer->decoder.size;
}

int32_t dn_tokenizer_eos(const dn_tokenizer *tokenizer)
{
    return tokenizer->roles[DN_EOS_TOKEN];
}

size_t dn_tokenizer_count_opening(const dn_tokenizer *tokenizer, const int32_t *tokens,
                                  size_t count)
{
    const dn_id_list *before = &tokenizer->post_processor.single.added[0];
    size_t same = 0;
    while (same < count && same < before->count && tokens[same] == before->ids[same])
        same++;
    return same ? same : count && tokens[0] == tokenizer->roles[DN_BOS_TOKEN];
}
