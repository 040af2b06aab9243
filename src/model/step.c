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

void dn_step_lay_out_inputs(dn_step *step, dn_step_limits limits, const dn_model *model,
                            dn_arena *arena)
{
    size_t lookups = model->encoding.lookup_count;
    if (dn_has_rope_axes(model))
        step->coordinates_T3 = dn_arena_take(arena, limits.tokens, DN_ROPE_AXES * sizeof(uint32_t));
    if (lookups)
        step->lookups_TL = dn_arena_take(arena, limits.tokens, lookups * sizeof(dn_lookup));
}

dn_range dn_visible_keys(const dn_attention_block *block, const dn_span *span, size_t position)
{
    if (block->sight == DN_SEES_OWN_SPAN)
        return (dn_range){span->first_position, span->tokens};
    if (position < span->first_key)
        return (dn_range){position, 1};
    size_t first = block->chunked ? dn_first_in_chunk(position, block->window)
                                  : dn_first_visible(position, block->window);
    first = dn_max(first, span->first_key);
    size_t end = dn_max(position + 1, block->sight == DN_SEES_AHEAD ? span->sees_until : 0);
    return (dn_range){first, end - first};
}
