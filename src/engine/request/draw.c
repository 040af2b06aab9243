#include "engine/request/draw.h"

#include <math.h>

/* One draw's edits while they are made. */
typedef struct {
    const dn_sampling *sampling;
    const dn_sequence *sequence;
    const int32_t *guesses;
    size_t position;
    uint32_t *edit_V;
    dn_logit_edit *edits;
    size_t count;
} editor;

static int32_t token_at(const editor *self, size_t position)
{
    size_t known = self->sequence->length;
    return position < known ? dn_sequence_token(self->sequence, position)
                            : self->guesses[position - known];
}

static dn_logit_edit *edit_of(editor *self, int32_t token)
{
    if (!self->edit_V[token]) {
        self->edits[self->count++] = (dn_logit_edit){token};
        self->edit_V[token] = (uint32_t)self->count;
    }
    return &self->edits[self->edit_V[token] - 1];
}

static void forget_edits_from(editor *self, size_t first)
{
    for (size_t i = first; i < self->count; i++)
        self->edit_V[self->edits[i].token] = 0;
}

static bool would_complete(const editor *self, const dn_ids *word)
{
    size_t lead = word->count - 1, matched = 0;
    if (lead > self->position - self->sequence->prompt->length)
        return false;
    while (matched < lead && token_at(self, self->position - lead + matched) == word->ids[matched])
        matched++;
    return matched == lead;
}

static void ban_bad_words(editor *self, size_t vocab)
{
    for (size_t i = 0; i < self->sampling->bad_word_count; i++) {
        const dn_ids *word = &self->sampling->bad_words[i];
        if (word->count && (size_t)word->ids[word->count - 1] < vocab && would_complete(self, word))
            edit_of(self, word->ids[word->count - 1])->bias = -INFINITY;
    }
}

static void ban(editor *self, const dn_ids *tokens)
{
    for (size_t i = 0; i < tokens->count; i++)
        edit_of(self, tokens->ids[i])->bias = -INFINITY;
}

/* While all edits are bans. */
static bool leaves_a_token(const editor *self, const uint64_t *mask)
{
    for (size_t word = 0; word < self->sampling->mask_words; word++)
        for (uint64_t bits = mask[word]; bits; bits &= bits - 1)
            if (!self->edit_V[word * 64 + (size_t)__builtin_ctzll(bits)])
                return true;
    return false;
}

/* A constraint that leaves nothing but the end overrules min_tokens. */
static void ban_the_end(editor *self, const uint64_t *constraint)
{
    size_t before = self->count;
    ban(self, self->sampling->end_tokens);
    ban(self, &self->sampling->stop_tokens);
    if (constraint && !leaves_a_token(self, constraint)) {
        forget_edits_from(self, before);
        self->count = before;
    }
}

/* Where the tokens begin that penalties look at. */
static size_t first_penalized(const editor *self)
{
    const dn_sampling *sampling = self->sampling;
    const dn_prompt *prompt = self->sequence->prompt;
    if (sampling->repetition_penalty != 1)
        return prompt->embeddings ? prompt->length : 0;
    bool counts = sampling->frequency_penalty != 0 || sampling->presence_penalty != 0;
    return counts ? prompt->length : self->position;
}

static void penalize(editor *self)
{
    /* Until the end, `repeated` is 1 for a token that occurs at all, and 2 more for each time in
     * the output. */
    for (size_t i = first_penalized(self); i < self->position; i++) {
        dn_logit_edit *edit = edit_of(self, token_at(self, i));
        edit->repeated = (edit->repeated | 1) + (i >= self->sequence->prompt->length ? 2 : 0);
    }
    for (dn_logit_edit *edit = self->edits; edit < self->edits + self->count; edit++) {
        uint32_t in_output = edit->repeated / 2;
        edit->repeated &= 1;
        edit->frequency_penalty = self->sampling->frequency_penalty * (float)in_output;
        edit->presence_penalty = in_output ? self->sampling->presence_penalty : 0;
    }
}

dn_draw dn_plain_draw(const dn_choice *choice, size_t position)
{
    const dn_sampling *sampling = &choice->request->sampling;
    return (dn_draw){
        .given = DN_DRAW_TOKEN,
        .noise = dn_mix(dn_mix(dn_mix(sampling->seed) + dn_choice_index(choice)) + position),
        .temperature = sampling->temperature,
        .min_p = sampling->min_p,
        .top_p = sampling->top_p,
        .repetition_penalty = sampling->repetition_penalty,
        .top_k = sampling->top_k > UINT32_MAX ? 0 : (uint32_t)sampling->top_k,
    };
}

bool dn_choice_draw(const dn_choice *choice, size_t position, const int32_t *guesses,
                    dn_edit_list *list, dn_draw *draw)
{
    const dn_sampling *sampling = &choice->request->sampling;
    editor self = {sampling, &choice->sequence, guesses, position, list->edit_V};
    bool may_end = position - choice->sequence.prompt->length >= sampling->min_tokens;
    size_t most = sampling->bad_word_count + sampling->bias_count +
                  (may_end ? 0 : sampling->end_tokens->count + sampling->stop_tokens.count) +
                  position - first_penalized(&self);
    *draw = dn_plain_draw(choice, position);
    draw->mask = choice->cursor.mask ? choice->cursor.mask : sampling->allowed;
    if (most == 0)
        return true;
    if (!dn_reserve(&list->edits, &list->capacity, list->count + dn_min(most, list->vocab),
                    sizeof *list->edits))
        return false;
    self.edits = list->edits + list->count;
    ban_bad_words(&self, list->vocab);
    if (!may_end)
        ban_the_end(&self, choice->cursor.mask);
    for (size_t i = 0; i < sampling->bias_count; i++)
        edit_of(&self, sampling->biases[i].token)->bias += sampling->biases[i].bias;
    penalize(&self);
    forget_edits_from(&self, 0);
    draw->edit_count = self.count;
    list->count += self.count;
    return true;
}
