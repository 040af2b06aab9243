#include "model/step.h"

void dn_step_lay_out(dn_step *step, dn_step_limits limits, size_t tables, size_t embedding_bytes,
                     dn_arena *arena)
{
    step->token_T = dn_arena_take(arena, limits.tokens, sizeof(int32_t));
    step->spans = dn_arena_take(arena, limits.spans, sizeof(dn_span));
    step->wanted = dn_arena_take(arena, limits.tokens, sizeof(uint32_t));
    step->pages =
        dn_arena_take(arena, limits.spans * tables, dn_pages_for(limits.length) * sizeof(uint32_t));
    step->embeddings = dn_arena_take(arena, limits.tokens, embedding_bytes);
}

void dn_draft_step_lay_out(dn_step *step, dn_step_limits limits, const dn_model *draft,
                           dn_arena *arena)
{
    dn_step_lay_out(step, limits, 1, 0, arena);
    if (draft->features.tap_count == 0)
        return;
    step->state_T = dn_arena_take(arena, limits.tokens, sizeof(int32_t));
    size_t wanted = draft->features.block_size ? limits.tokens : limits.spans;
    step->feedback_slots = dn_arena_take(arena, wanted, sizeof(uint32_t));
}
