#include "api/check/trial.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

enum { STEP_TOKENS = 64, MOST_TRIES = 16, MOST_MERGED = 4, IMAGE_TOKENS = 18 };

/* A few times the largest differences that right code gives. Wrong code gives 2 and more. */
static double tolerance_for(const dn_miniature *miniature)
{
    static const double by_rounding[] = {
        [DN_ROUND_NONE] = 0, [DN_ROUND_INT8] = 0.8, [DN_ROUND_FP8] = 1, [DN_ROUND_FP4] = 3};
    const dn_model_setup *setup = &miniature->setup;
    bool small_cache = dn_float_bytes(setup->kv_type) == 1;
    double tolerance = setup->dtype == DN_DTYPE_FLOAT32 ? (setup->kv_type == DN_F32 ? 1e-3 : 0.1)
                                                        : (small_cache ? 0.4 : 0.2);
    for (size_t id = 1; id < miniature->model.weight_count; id++) {
        const dn_weight_form *form = &miniature->made[id].form;
        bool may_be_int8 = setup->dtype == DN_DTYPE_AUTO && form->is_coded &&
                           setup->activation_quant == DN_ACTIVATIONS_AUTO;
        if (may_be_int8)
            tolerance = fmax(tolerance, form->rounding.type == DN_ROUND_INT8 ? 0.8 : 0.4);
        if (setup->activation_quant == DN_ACTIVATIONS_CHECKPOINT)
            tolerance = fmax(tolerance, by_rounding[form->rounding.type]);
    }
    return tolerance;
}

/* Whether moving an indexer's score, or one of the router's logits, by about `margin` changes the
 * choice. */
static bool is_near_tie(const dn_miniature *miniature, const dn_spec_sequence *sequence,
                        float margin)
{
    const dn_experts_block *block = miniature->choosing;
    if (sequence->index_margin < margin / 4)
        return true;
    if (!block)
        return false;
    size_t E = block->routing.experts;
    const float *correction_E = block->correction_E ? miniature->values[block->correction_E] : NULL;
    float logit_E[DN_MINIATURE_EXPERTS], gate_E[DN_MINIATURE_EXPERTS],
        tipped_E[DN_MINIATURE_EXPERTS];
    dn_spec_route(&block->routing, sequence->router_logit_E, correction_E, gate_E,
                  sequence->scratch);
    for (size_t i = 0; i < 2 * E; i++) {
        memcpy(logit_E, sequence->router_logit_E, E * sizeof *logit_E);
        logit_E[i / 2] += i % 2 ? margin : -margin;
        dn_spec_route(&block->routing, logit_E, correction_E, tipped_E, sequence->scratch);
        for (size_t e = 0; e < E; e++)
            if ((gate_E[e] == 0) != (tipped_E[e] == 0))
                return true;
    }
    return false;
}

/* Returns whether there was a near tie. */
static bool answer_row(dn_trial *trial, size_t row, size_t position, const float *state_D,
                       dn_spec_sequence *sequences)
{
    bool any_tie = false;
    size_t models = trial->models[DN_DRAFT] && !dn_trial_has_blocks(trial) ? DN_MODELS : 1;
    for (size_t which = 0; which < models; which++) {
        dn_answer *answer = &trial->specified[which * trial->rows + row];
        sequences[which].position = position;
        dn_spec_forward(&sequences[which], dn_trial_token(trial, which, row), state_D,
                        answer->logit_V);
        answer->is_answered = true;
        answer->is_near_tie =
            is_near_tie(trial->models[which], &sequences[which], (float)trial->tolerance);
        any_tie |= answer->is_near_tie;
    }
    return any_tie;
}

static int32_t token_at(const dn_trial *trial, size_t row, size_t tries)
{
    bool is_embedded = dn_range_has(trial->image, row) || !trial->models[DN_TARGET]->model.vocab;
    return is_embedded ? DN_EMBEDDED_TOKEN
                       : (int32_t)(dn_mix(row * MOST_TRIES + tries) % DN_MINIATURE_VOCAB);
}

/* Decoded rows and a draft's are so few that each should count, so they try tokens until one has no
 * near tie. */
static void answer_sequence(dn_trial *trial, size_t s, dn_spec_sequence *sequences)
{
    dn_spec_sequence *target = &sequences[DN_TARGET], *draft = &sequences[DN_DRAFT];
    float state_D[DN_MINIATURE_WIDTH] = {0};
    for (size_t position = 0; position < trial->lengths[s]; position++) {
        size_t row = trial->first_rows[s] + position, tries = 0;
        bool is_decoded = position + 1 == trial->lengths[s];
        bool must_count = is_decoded || (draft->first_key && position + 2 == trial->lengths[s]);
        if (draft->first_key && is_decoded)
            dn_spec_own_state(draft, state_D);
        else if (draft->first_key && position > 0)
            dn_spec_target_state(draft, target, state_D);
        if (dn_trial_has_blocks(trial) && position < dn_trial_block(trial, s).first)
            dn_spec_context(draft, state_D);
        if (trial->image.count && row == trial->image.first &&
            dn_has_sight(target->spec->model, DN_SEES_AHEAD))
            dn_spec_look_ahead(target, trial->tokens + row, trial->image.count);
        do
            trial->tokens[row] = token_at(trial, row, tries);
        while (answer_row(trial, row, position, state_D, sequences) && must_count &&
               ++tries < MOST_TRIES);

        dn_answer *guess = &trial->specified[DN_DRAFT * trial->rows + row];
        if (draft->first_key &&
            is_decoded) /* from a state that the last row's tie may have changed */
            guess->is_near_tie |= guess[-1].is_near_tie;
    }
}

static void answer_block(dn_trial *trial, size_t s, dn_spec_sequence *draft)
{
    assert(draft->spec);
    dn_range block = dn_trial_block(trial, s);
    size_t row = trial->first_rows[s] + block.first;
    int32_t tokens[DN_TRIAL_BLOCK];
    for (size_t t = 0; t < block.count; t++)
        tokens[t] = dn_trial_token(trial, DN_DRAFT, row + t);
    dn_spec_look_ahead(draft, tokens, block.count);
    for (size_t t = 0; t < block.count; t++) {
        dn_answer *answer = &trial->specified[DN_DRAFT * trial->rows + row + t];
        *answer = (dn_answer){.is_answered = true};
        dn_spec_forward(draft, tokens[t], NULL, answer->logit_V);
    }
}

static void encode_sequence(dn_trial *trial, size_t s, dn_spec_sequence *encoder)
{
    const dn_model *model = encoder->spec->model;
    size_t first = trial->first_rows[s], merged = model->encoding.merged;
    size_t streams = (model->layer_count + 1) * model->width;
    float stream_TLD[MOST_MERGED * (DN_MINIATURE_LAYERS + 1) * DN_MINIATURE_WIDTH];
    dn_spec_look_ahead(encoder, trial->tokens + first, trial->lengths[s]);
    for (size_t position = 0; position < trial->lengths[s]; position++) {
        dn_answer *answer = &trial->specified[first + position];
        dn_spec_forward(encoder, trial->tokens[first + position], NULL, answer->logit_V);
        answer->is_answered = !merged || (position + 1) % merged == 0;
        if (!merged)
            continue;
        memcpy(stream_TLD + position % merged * streams, encoder->stream_LD,
               streams * sizeof(float));
        if (answer->is_answered)
            dn_spec_merge(encoder->spec, stream_TLD, answer->logit_V, encoder->scratch);
    }
}

static dunlin_status answer_by_specification(dn_trial *trial, dunlin_error *error)
{
    assert(trial->models[DN_TARGET]);
    dunlin_status status = DUNLIN_OK;
    for (size_t s = 0; s < DN_TRIAL_SEQUENCES && status == DUNLIN_OK; s++) {
        dn_spec_sequence sequences[DN_MODELS] = {0};
        dn_spec_model target = trial->models[DN_TARGET]->spec;
        if (dn_trial_adapter(trial, s))
            target.adapter = &trial->inputs.adapters[dn_trial_adapter(trial, s) - 1];
        for (size_t which = 0; which < DN_MODELS && trial->models[which]; which++) {
            const dn_miniature *miniature = trial->models[which];
            if (status == DUNLIN_OK)
                status = dn_spec_start(&sequences[which], which ? &miniature->spec : &target,
                                       trial->lengths[s], error);
            sequences[which].inputs =
                dn_inputs_from(&trial->inputs, target.model, trial->first_rows[s]);
            sequences[which].rope_table = dn_trial_rope_table(&miniature->model, s);
            sequences[which].first_key = miniature->model.features.tap_count > 0;
        }
        if (status == DUNLIN_OK && target.model->encoding.is_encoder)
            encode_sequence(trial, s, &sequences[DN_TARGET]);
        else if (status == DUNLIN_OK)
            answer_sequence(trial, s, sequences);
        if (status == DUNLIN_OK && dn_trial_has_blocks(trial))
            answer_block(trial, s, &sequences[DN_DRAFT]);
        for (size_t which = 0; which < DN_MODELS; which++)
            dn_spec_free(&sequences[which]);
    }
    return status;
}

static bool sees_images(const dn_model *model)
{
    return !model->encoding.is_encoder &&
           (model->addend_count || dn_has_rope_axes(model) || dn_has_sight(model, DN_SEES_AHEAD));
}

static void place_rows(dn_trial *trial, size_t length)
{
    const dn_model *model = &trial->models[DN_TARGET]->model;
    const size_t lengths[DN_TRIAL_SEQUENCES] = {length, 5, 2, 3};
    for (size_t s = 0; s < DN_TRIAL_SEQUENCES; s++) {
        trial->lengths[s] = dn_round_up(lengths[s], dn_max(model->encoding.merged, 1));
        trial->first_rows[s] = trial->rows;
        trial->rows += trial->lengths[s];
    }
    trial->step_tokens = dn_max(STEP_TOKENS, model->encoding.is_encoder ? trial->rows : 0);
    /* At the usual length it crosses a page's edge, and a little text follows. */
    size_t image_tokens = dn_min(IMAGE_TOKENS, length / 2);
    if (sees_images(model))
        trial->image = (dn_range){length - image_tokens - 3, image_tokens};
}

dunlin_status dn_trial_prepare(dn_trial *trial, const dn_executor_setup *pattern, size_t length,
                               dunlin_error *error)
{
    *trial = (dn_trial){0};
    DN_TRY(dn_miniatures_make(pattern->models, length, trial->models, error));
    trial->tolerance = tolerance_for(trial->models[DN_TARGET]);
    if (trial->models[DN_DRAFT])
        trial->tolerance = fmax(trial->tolerance, tolerance_for(trial->models[DN_DRAFT]));
    place_rows(trial, length);
    const dn_model *model = &trial->models[DN_TARGET]->model;
    DN_TRY(dn_trial_inputs_make(&trial->inputs, model, trial->rows,
                                pattern->adapters.slots ? pattern->adapters.rank : 0, error));
    if (dn_has_sight(model, DN_SEES_OWN_SPAN))
        trial->inputs.rows.span_tokens = dn_round_up(trial->lengths[0] / DN_TRIAL_WINDOWS + 1,
                                                     dn_max(model->encoding.merged, 1));
    trial->tokens = calloc(trial->rows, sizeof *trial->tokens);
    trial->specified = dn_answers_create(trial);
    if (!trial->tokens || !trial->specified)
        return dn_fail_memory(error);
    for (size_t row = 0; row < trial->rows; row++)
        trial->tokens[row] = token_at(trial, row, 0);
    return answer_by_specification(trial, error);
}

void dn_trial_free(dn_trial *trial)
{
    for (size_t which = 0; which < DN_MODELS; which++)
        dn_miniature_free(trial->models[which]);
    free(trial->tokens);
    dn_arena_free(&trial->inputs.arena);
    free(trial->specified);
}

dn_answer *dn_answers_create(const dn_trial *trial)
{
    return calloc(DN_MODELS * trial->rows, sizeof(dn_answer));
}

static double row_difference(const float *expected_V, const float *found_V, size_t V)
{
    double squares = 0, largest = 0;
    for (size_t v = 0; v < V; v++) {
        squares += (double)expected_V[v] * expected_V[v];
        double difference = fabs((double)found_V[v] - expected_V[v]);
        largest = isnan(difference) ? INFINITY : fmax(largest, difference);
    }
    return isinf(largest) ? largest : largest / sqrt(squares / (double)V);
}

static const char *place_of(const dn_trial *trial, size_t which, size_t row)
{
    if (which == DN_DRAFT)
        return "a draft's step";
    if (trial->models[which]->model.encoding.is_encoder)
        return "an encoder";
    for (size_t s = 0; s < DN_TRIAL_SEQUENCES; s++)
        if (row + 1 == trial->first_rows[s] + trial->lengths[s])
            return "a decode step";
    return "a prompt";
}

dn_difference dn_answers_differ(const dn_trial *trial, const dn_answer *expected,
                                const dn_answer *found)
{
    dn_difference firm = {0}, of_all = {0};
    size_t rows = 0, tipped = 0;
    for (size_t i = 0; i < DN_MODELS * trial->rows; i++) {
        if (!expected[i].is_answered || !found[i].is_answered)
            continue;
        size_t which = i / trial->rows;
        const dn_model *model = &trial->models[which]->model;
        size_t V = model->head || model->borrows_head ? model->vocab : dn_state_width(model);
        dn_difference own = {row_difference(expected[i].logit_V, found[i].logit_V, V), which,
                             place_of(trial, which, i % trial->rows)};
        bool is_tipped = trial->specified[i].is_near_tie && own.largest > trial->tolerance / 4 &&
                         isfinite(own.largest);
        rows++;
        /* Less is the usual noise of int8 activations with a one-byte cache. */
        tipped += is_tipped && own.largest > trial->tolerance / 2;
        if (own.largest >= of_all.largest)
            of_all = own;
        if (own.largest >= firm.largest && !is_tipped)
            firm = own;
    }
    return 3 * tipped > rows ? of_all : firm;
}

bool dn_answers_have_same_bits(const dn_trial *trial, const dn_answer *one, const dn_answer *other)
{
    for (size_t i = 0; i < DN_MODELS * trial->rows; i++)
        for (size_t v = 0; one[i].is_answered && other[i].is_answered && v < DN_MINIATURE_VOCAB;
             v++)
            if (dn_float_bits(one[i].logit_V[v]) != dn_float_bits(other[i].logit_V[v]))
                return false;
    return true;
}
