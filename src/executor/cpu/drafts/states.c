#include "executor/cpu/drafts/states.h"

static void *state_at(const dn_draft_states *states, const dn_step *step, const dn_span *span,
                      size_t position)
{
    size_t page = dn_span_pages(step, span, 0)[position / DN_PAGE_TOKENS];
    return states->in_first_page + page * states->page_bytes +
           position % DN_PAGE_TOKENS * dn_state_bytes(states);
}

void dn_draft_states_keep(const dn_draft_states *states, const dn_decoder *draft,
                          const dn_step *step, float *taps)
{
    size_t D = states->width;
    const float *states_TD = dn_features_states(&draft->work, taps, step->token_count);
    for (const dn_span *span = step->spans; span < step->spans + step->span_count; span++)
        for (size_t i = 0; i < span->tokens; i++) {
            const float *state_D = states_TD + (span->first_token + i) * D;
            void *kept = state_at(states, step, span, span->first_position + i);
            if (states->type == DN_F32)
                memcpy(kept, state_D, D * sizeof *state_D);
            for (size_t d = 0; states->type == DN_BF16 && d < D; d++)
                ((uint16_t *)kept)[d] = dn_to_bf16(state_D[d]);
        }
}

void dn_draft_states_gather(const dn_draft_states *states, const dn_step *step)
{
    size_t D = states->width;
    for (const dn_span *span = step->spans; span < step->spans + step->span_count; span++)
        for (size_t i = 0; i < span->tokens; i++) {
            int32_t source = step->state_T[span->first_token + i];
            float *state_D = states->states_TD + (span->first_token + i) * D;
            if (source == DN_NO_STATE) {
                memset(state_D, 0, D * sizeof *state_D);
            } else if (source == DN_TARGET_STATE) {
                const void *kept = state_at(states, step, span, span->first_position + i - 1);
                for (size_t d = 0; d < D; d++)
                    state_D[d] = dn_load_float(kept, d, states->type);
            } else {
                memcpy(state_D, states->fed_back + (size_t)source * D, D * sizeof *state_D);
            }
        }
}

void dn_draft_states_feed_back(const dn_draft_states *states, const dn_decoder *draft,
                               const dn_step *step)
{
    for (size_t i = 0; i < step->wanted_count; i++)
        dn_features_feed_back(&draft->work, i,
                              states->fed_back + step->feedback_slots[i] * states->width);
}
