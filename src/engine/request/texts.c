#include "engine/request/texts.h"

#include <math.h>
#include <stdlib.h>

dn_texts *dn_texts_new(const dn_pooler *pooler, dn_pooling pooling, size_t count)
{
    dn_texts *texts =
        calloc(1, dn_size_sum(sizeof *texts, dn_size_product(count, sizeof(dn_pooled_text))));
    if (texts)
        *texts = (dn_texts){pooler, pooling, count};
    return texts;
}

void dn_texts_free(dn_texts *texts)
{
    for (size_t i = 0; texts && i < texts->count; i++) {
        free((void *)texts->items[i].prompt.tokens);
        free(texts->items[i].work);
        free(texts->items[i].values);
    }
    free(texts);
}

void dn_text_write_lookups(const dn_pooler *pooler, const dn_pooled_text *text,
                           dn_lookup *lookups_TL)
{
    uint32_t position = (uint32_t)(pooler->padding_token + 1);
    for (size_t t = 0; t < text->prompt.length; t++) {
        bool pads = text->prompt.tokens[t] == pooler->padding_token;
        lookups_TL[2 * t] = (dn_lookup){t >= text->type_1_start && pooler->types > 1, 1};
        lookups_TL[2 * t + 1] = (dn_lookup){pads ? (uint32_t)pooler->padding_token : position++, 1};
    }
}

size_t dn_text_value_count(const dn_texts *texts, const dn_pooled_text *text)
{
    return texts->pooling.dimensions * (texts->pooling.by_token ? text->counted.count : 1);
}

static dunlin_status check_values(const dn_texts *texts, const dn_pooled_text *text,
                                  dunlin_error *error)
{
    for (size_t i = 0, count = dn_text_value_count(texts, text); i < count; i++)
        if (!isfinite(text->values[i]))
            return dn_fail(error, DUNLIN_ERROR_NUMERIC,
                           "the result of input %zu is NaN or infinite",
                           (size_t)(text - texts->items));
    return DUNLIN_OK;
}

dunlin_status dn_text_take_state(const dn_texts *texts, dn_pooled_text *text, const float *state_D,
                                 dunlin_error *error)
{
    const dn_pooler *pooler = texts->pooler;
    const dn_pooling *pooling = &texts->pooling;
    if (!text->work) {
        text->work = calloc(dn_pooler_work_floats(pooler), sizeof(float));
        text->values = calloc(dn_text_value_count(texts, text), sizeof(float));
    }
    if (!text->work || !text->values)
        return dn_fail_memory(error);
    size_t position = text->needed.first++;
    if (pooling->by_token) {
        dn_pooler_add(pooler, (dn_range){position, 1}, position, state_D, text->work);
        dn_pooler_finish(pooler, pooling, text->work,
                         text->values + (position - text->counted.first) * pooling->dimensions);
    } else {
        dn_pooler_add(pooler, text->counted, position, state_D, text->work);
    }
    if (--text->needed.count)
        return DUNLIN_OK;
    if (!pooling->by_token)
        dn_pooler_finish(pooler, pooling, text->work, text->values);
    free(text->work);
    text->work = NULL;
    return check_values(texts, text, error);
}
