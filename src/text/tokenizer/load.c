/* Assembles a tokenizer from its files. */
#include "text/tokenizer/parts.h"

#include "base/file.h"
#include "text/tokenizer/added_config.h"
#include "text/tokenizer/encode_chat.h"
#include "text/tokenizer/models/scanner.h"
#include "text/tokenizer/models/tiktoken.h"

#include <stdlib.h>

static const char file_name[] = "tokenizer.json";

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

static dunlin_status read_sections(dn_tokenizer *tokenizer, dn_text_span vocab, dn_text_span merges,
                                   dunlin_error *error)
{
    const json_object *root = tokenizer->root;
    dn_fields fields = {.object = root, .error = error};
    dn_field_require(&fields, "model");
    json_object *model = dn_field_object(&fields, "model");
    DN_TRY(fields.status);
    DN_TRY(dn_bpe_read(model, vocab, merges, &tokenizer->bpe, error));
    DN_TRY(dn_normalizer_read(root, &tokenizer->normalizer, error));
    DN_TRY(dn_pre_tokenizer_read(root, &tokenizer->pre_tokenizer, error));
    DN_TRY(dn_post_processor_read(root, &tokenizer->post_processor, error));
    return dn_read_added_tokens(root, &tokenizer->bpe, &tokenizer->added, error);
}

static dunlin_status check_ids(const dn_id_list *list, size_t size, dunlin_error *error)
{
    for (size_t i = 0; i < list->count; i++)
        if ((size_t)list->ids[i] >= size)
            return dn_fail_field(error, "post_processor",
                                 "post_processor adds the id %d, but the last token is %zu",
                                 list->ids[i], size - 1);
    return DUNLIN_OK;
}

/* What has to wait until every added token is known. */
static dunlin_status finish(dn_tokenizer *tokenizer, dunlin_error *error)
{
    DN_TRY(dn_added_tokens_finish(&tokenizer->added, &tokenizer->normalizer, error));
    DN_TRY(dn_token_decoder_read(tokenizer->root, &tokenizer->bpe, &tokenizer->added,
                                 &tokenizer->decoder, error));
    DN_TRY(check_ids(&tokenizer->post_processor.before, tokenizer->decoder.size, error));
    return check_ids(&tokenizer->post_processor.after, tokenizer->decoder.size, error);
}

static dunlin_status naming(const char *path, dunlin_status status, dunlin_error *error)
{
    if (status != DUNLIN_OK)
        dn_error_prefix(error, "%s", path);
    return status;
}

static dunlin_status read_json(dn_tokenizer *tokenizer, const char *folder, const char *path,
                               dn_text_span text, dunlin_error *error)
{
    dn_text_span vocab, merges;
    dn_scan_model(text, &vocab, &merges);
    /* Without a vocabulary this is no tokenizer, and the usual reader says best what it is. */
    DN_TRY(vocab.length ? parse_without(text, vocab, merges, path, &tokenizer->root, error)
                        : dn_json_load(folder, file_name, &tokenizer->root, error));
    return naming(path, read_sections(tokenizer, vocab, merges, error), error);
}

static dunlin_status load_file(dn_tokenizer *tokenizer, const char *folder, const char *path,
                               bool is_tiktoken, dunlin_error *error)
{
    dn_buffer text = {0};
    size_t limit = is_tiktoken ? DN_TIKTOKEN_MAX_FILE_BYTES : DN_JSON_MAX_FILE_BYTES;
    dunlin_status status = dn_read_text(path, limit, &text, error);
    if (status == DUNLIN_OK)
        status = is_tiktoken ? dn_tiktoken_read(tokenizer, folder, dn_text_span_of(&text), error)
                             : read_json(tokenizer, folder, path, dn_text_span_of(&text), error);
    dn_buffer_free(&text);
    DN_TRY(status);
    DN_TRY(dn_read_added_config(folder, &tokenizer->bpe, &tokenizer->added, &tokenizer->bos,
                                &tokenizer->eos, error));
    DN_TRY(dn_read_chat_spacing(tokenizer, folder, error));
    return naming(path, finish(tokenizer, error), error);
}

bool dn_has_tokenizer(const char *folder)
{
    return dn_file_exists(folder, file_name) || dn_file_exists(folder, DN_TIKTOKEN_FILE);
}

dunlin_status dn_tokenizer_load(const char *folder, dn_tokenizer **tokenizer, dunlin_error *error)
{
    *tokenizer = NULL;
    if (dn_is_folder(folder) && !dn_has_tokenizer(folder))
        return dn_fail(error, DUNLIN_ERROR_NOT_FOUND,
                       "%s has no tokenizer.json; transformers' save_pretrained writes one from "
                       "tokenizer.model or vocab.json",
                       folder);
    bool is_tiktoken = dn_has_tokenizer(folder) && !dn_file_exists(folder, file_name);
    dn_tokenizer *built = calloc(1, sizeof *built);
    char *path = dn_format("%s/%s", folder, is_tiktoken ? DN_TIKTOKEN_FILE : file_name);
    dunlin_status status =
        built && path ? load_file(built, folder, path, is_tiktoken, error) : dn_fail_memory(error);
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
    dn_bpe_free(&tokenizer->bpe);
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
    return tokenizer->eos;
}

size_t dn_tokenizer_count_opening(const dn_tokenizer *tokenizer, const int32_t *tokens,
                                  size_t count)
{
    const dn_id_list *before = &tokenizer->post_processor.before;
    size_t same = 0;
    while (same < count && same < before->count && tokens[same] == before->ids[same])
        same++;
    return same ? same : count && tokens[0] == tokenizer->bos;
}
