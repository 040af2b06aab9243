/* One text or two under the post-processor's template, cut to a length. */
#include "base/numbers.h"
#include "text/tokenizer/encode.h"

#include <stdlib.h>

typedef struct {
    const int32_t *ids;
    size_t count;
} part;

static dunlin_status encode_plain(const dn_tokenizer *tokenizer, dn_text_span text, bool lowercase,
                                  dn_id_list *tokens, dunlin_error *error)
{
    dn_text_encoder e;
    dn_piece whole = {{text.length ? text.data : "", text.length}, .is_first = true};
    dunlin_status status = dn_text_encoder_start(&e, tokenizer, whole.text, false, error);
    e.lowercase = lowercase;
    if (status == DUNLIN_OK)
        status = dn_text_encoder_append_text(&e, whole);
    return dn_text_encoder_finish(&e, status, &tokens->ids, &tokens->count);
}

static void keep(part *text, size_t count, bool cut_left)
{
    if (count >= text->count)
        return;
    text->ids += cut_left ? text->count - count : 0;
    text->count = count;
}

void dn_cut_longest_first(size_t counts[2], size_t room)
{
    size_t shorter = counts[0] > counts[1];
    if (counts[0] + counts[1] <= room)
        return;
    counts[shorter] = dn_min(counts[shorter], room / 2);
    counts[!shorter] = room - counts[shorter];
}

static dunlin_status assemble(const dn_token_template *template, const dn_text_input *input,
                              const dn_id_list texts[2], dn_tokenized *result, dunlin_error *error)
{
    part parts[DN_TEMPLATE_PARTS] = {
        [1] = {texts[0].ids, texts[0].count}, [3] = {texts[1].ids, texts[1].count}};
    size_t added = 0;
    for (size_t i = 0; i < DN_COUNT(template->added) && input->add_special_tokens; i++) {
        parts[2 * i] = (part){template->added[i].ids, template->added[i].count};
        added += template->added[i].count;
    }
    if (input->max_tokens && input->max_tokens < added)
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "cannot cut the input to %zu tokens: the tokenizer itself adds %zu",
                       input->max_tokens, added);
    for (size_t i = 0; i < 2; i++)
        if (input->max_of_text[i])
            keep(&parts[2 * i + 1], input->max_of_text[i], false);
    size_t kept[2] = {parts[1].count, parts[3].count}, uncut = added + kept[0] + kept[1];
    if (input->max_tokens)
        dn_cut_longest_first(kept, input->max_tokens - added);
    keep(&parts[1], kept[0], input->cut_left);
    keep(&parts[3], kept[1], input->cut_left);

    size_t count = added + parts[1].count + parts[3].count;
    int32_t *tokens = malloc((count + 1) * sizeof *tokens);
    if (!tokens)
        return dn_fail_memory(error);
    *result = (dn_tokenized){tokens, count, count, uncut};
    for (size_t i = 0, at = 0; i < DN_TEMPLATE_PARTS; at += parts[i++].count) {
        if (i == template->type_1_part)
            result->type_1_start = at + (input->add_special_tokens ? template->type_1_offset : 0);
        if (parts[i].count > 0)
            memcpy(tokens + at, parts[i].ids, parts[i].count * sizeof *tokens);
    }
    return DUNLIN_OK;
}

dunlin_status dn_tokenize_input(const dn_tokenizer *tokenizer, const dn_text_input *input,
                                dn_tokenized *result, dunlin_error *error)
{
    *result = (dn_tokenized){0};
    const dn_post_processor *processor = &tokenizer->post_processor;
    const dn_token_template *template = input->is_pair ? &processor->pair : &processor->single;
    if (input->is_pair && processor->pair_failure.status != DUNLIN_OK)
        return dn_fail(error, processor->pair_failure.status,
                       "tokenizer.json has no usable template for pairs: %s",
                       processor->pair_failure.message);
    if (template->has_other_types)
        return dn_fail(error, DUNLIN_ERROR_UNSUPPORTED,
                       "tokenizer.json: type ids other than 0 and then 1 are not supported");
    dn_id_list texts[2] = {{0}};
    dunlin_status status = DUNLIN_OK;
    for (size_t i = 0; i < (input->is_pair ? 2 : 1) && status == DUNLIN_OK; i++)
        status = encode_plain(tokenizer, input->texts[i], input->lowercase, &texts[i], error);
    if (status == DUNLIN_OK)
        status = assemble(template, input, texts, result, error);
    free(texts[0].ids);
    free(texts[1].ids);
    return status;
}
