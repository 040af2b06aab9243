/* Deals a step's spans into the turns of its loops: tiles for attention, runs for delta nets, and
 * blocks for adapters. */
#include "executor/pjrt/graph/step_array.h"

#include <assert.h>
#include <stdlib.h>

/* A longer span would keep the other lanes of its turn waiting. */
enum { LONGEST_JOINT_SPAN = 32 };
/* A step that is launched ahead replays the last one's token, and leaves its own in the tail. */
enum { USUAL_RUN = 2 };
enum { MOST_SPAN_RUNS = DN_MAX_SAVES + 1 };

void dn_plan_tilings(const dn_pjrt_graph *graph, dn_which_model model, size_t tokens,
                     dn_tiling tilings[DN_TILINGS])
{
    const dn_graph_tuning *tuning = &graph->tuning;
    const dn_model *own = graph->models[model].model;
    size_t spans = dn_min(tokens, graph->setup.limits.spans);
    size_t queries = dn_min(tokens, tuning->wide_queries);
    size_t wide_spans = dn_min(tokens / tuning->least_wide_span, spans);
    tilings[DN_SINGLE_TILES] =
        (dn_tiling){1, dn_min(tokens, tuning->single_lanes),
                    tuning->least_wide_span > 1 ? tokens : 0, DN_TILE_FIELDS};
    tilings[DN_WIDE_TILES] =
        (dn_tiling){queries, dn_min(tokens / queries, tuning->wide_lanes),
                    wide_spans ? wide_spans + tokens / queries : 0, DN_TILE_FIELDS};

    size_t lanes = dn_min(spans, tuning->run_lanes);
    size_t runs = dn_is_recurrent(own) ? MOST_SPAN_RUNS * dn_round_up(spans, lanes) : 0;
    tilings[DN_JOINT_RUNS] = (dn_tiling){USUAL_RUN, lanes, lanes > 1 ? runs : 0, DN_RUN_FIELDS};
    tilings[DN_LONE_RUNS] =
        (dn_tiling){dn_min(dn_max(tokens, USUAL_RUN), tuning->run_tokens), 1, runs, DN_RUN_FIELDS};

    size_t blocks = dn_min(spans * dn_slot_blocks(graph), dn_all_blocks(graph));
    tilings[DN_ADAPTER_BLOCKS] =
        (dn_tiling){tokens, dn_min(dn_max(blocks, 1), tuning->adapter_lanes),
                    graph->models[model].change_count ? blocks : 0, DN_BLOCK_FIELDS};
    for (dn_tiling *tiling = tilings; tiling < tilings + DN_TILINGS; tiling++)
        tiling->capacity = dn_round_up(tiling->capacity, tiling->lanes);
}

static int longest_first(const void *a, const void *b)
{
    return ((const dn_lane *)b)->length - ((const dn_lane *)a)->length;
}

/* Appends whole turns for the first `count` of the graph's lanes. A turn lasts as long as its
 * longest. */
static void add_turns(dn_pjrt_graph *graph, const dn_tiling *tiling, size_t count, dn_lane idle)
{
    if (tiling->lanes > 1)
        qsort(graph->lanes, count, sizeof *graph->lanes, longest_first);
    int32_t *turns = graph->step + tiling->offset;
    size_t first = (size_t)*turns * tiling->lanes, padded = dn_round_up(count, tiling->lanes);
    assert(first + padded <= tiling->capacity);
    for (size_t i = 0; i < padded; i++)
        memcpy(turns + 1 + (first + i) * tiling->fields,
               i < count ? graph->lanes[i].fields : idle.fields, tiling->fields * sizeof(int32_t));
    *turns += (int32_t)(padded / tiling->lanes);
}

static void fill_tiles(dn_pjrt_graph *graph, const dn_step *step, const dn_tiling *tiling,
                       bool wide)
{
    size_t count = 0;
    for (const dn_span *span = step->spans; span < step->spans + step->span_count; span++) {
        if ((span->tokens >= graph->tuning.least_wide_span) != wide)
            continue;
        for (size_t done = 0; done < span->tokens; done += tiling->tokens) {
            size_t rows = dn_min(tiling->tokens, span->tokens - done);
            graph->lanes[count++] = (dn_lane){
                (int32_t)dn_max(span->first_position + done + rows, span->sees_until),
                {[DN_TILE_FIRST_ROW] = (int32_t)(span->first_token + done),
                 [DN_TILE_ROWS] = (int32_t)rows},
            };
        }
    }
    add_turns(graph, tiling, count, (dn_lane){0});
}

/* Whether the span has such a run. A single token beyond the last save only reads that state, and
 * so goes with the run before it. */
static bool find_run(const dn_span *span, size_t index, dn_lane *run)
{
    const dn_recurrence *plan = &span->recurrence;
    if (index > plan->save_count)
        return false;
    bool saves = index < plan->save_count;
    uint32_t start = index ? plan->saves[index - 1].after : 0;
    uint32_t end = saves ? plan->saves[index].after : span->tokens;
    uint32_t source = index ? plan->saves[index - 1].slot : plan->source;
    uint32_t replayed = index ? 0 : plan->replayed;
    run->fields[DN_RUN_SOURCE] = source == DN_ZERO_SLOT ? -1 : (int32_t)source;
    run->fields[DN_RUN_SLOT] = saves ? (int32_t)plan->saves[index].slot : -1;
    run->fields[DN_RUN_REPLAYED] = (int32_t)replayed;
    run->fields[DN_RUN_FIRST_ROW] = (int32_t)(span->first_token + start);
    run->fields[DN_RUN_UPDATES] = (int32_t)(replayed + end - start);
    bool takes_last = index + 1 == plan->save_count && end + 1 == span->tokens;
    run->fields[DN_RUN_TOKENS] = run->length = run->fields[DN_RUN_UPDATES] + takes_last;
    return saves || index == 0 || end - start > 1;
}

/* How many of the short spans share turns. A few that are left over are quicker alone. */
static size_t count_joint_spans(const dn_step *step, const dn_tiling *joint)
{
    size_t count = 0;
    for (size_t s = 0; joint->capacity && s < step->span_count; s++)
        count += step->spans[s].tokens <= LONGEST_JOINT_SPAN;
    size_t rest = count % joint->lanes;
    return 4 * rest < joint->lanes ? count - rest : count;
}

/* A span's runs are all of one tiling, and each comes in a later turn than the one before. */
static void fill_runs(dn_pjrt_graph *graph, const dn_step *step, const dn_tiling *tiling,
                      size_t joint_spans, bool joint)
{
    for (size_t index = 0; index < MOST_SPAN_RUNS; index++) {
        size_t count = 0, short_spans = 0;
        for (const dn_span *span = step->spans; span < step->spans + step->span_count; span++) {
            bool is_joint = span->tokens <= LONGEST_JOINT_SPAN && short_spans++ < joint_spans;
            if (is_joint == joint)
                count += find_run(span, index, &graph->lanes[count]);
        }
        add_turns(graph, tiling, count,
                  (dn_lane){.fields = {[DN_RUN_SOURCE] = -1, [DN_RUN_SLOT] = -1}});
    }
}

static bool names_adapter(const dn_step *step, size_t slot)
{
    for (size_t s = 0; s < step->span_count; s++)
        if (step->spans[s].adapter == slot)
            return true;
    return false;
}

/* An idle lane repeats a block, since one that no adapter has filled may hold anything. */
static void fill_blocks(dn_pjrt_graph *graph, const dn_step *step, const dn_tiling *tiling)
{
    size_t count = 0;
    for (size_t slot = 1; slot <= graph->setup.adapters.slots; slot++) {
        size_t blocks = names_adapter(step, slot) ? graph->used_blocks[slot] : 0;
        for (size_t i = 0; i < blocks; i++) {
            int32_t number = (int32_t)((slot - 1) * dn_slot_blocks(graph) + i);
            graph->lanes[count++] =
                (dn_lane){-number, {[DN_BLOCK_NUMBER] = number, [DN_BLOCK_SLOT] = (int32_t)slot}};
        }
    }
    dn_lane idle = graph->lanes[0];
    idle.fields[DN_BLOCK_SLOT] = INT32_MAX;
    add_turns(graph, tiling, count, idle);
}

void dn_fill_tilings(dn_pjrt_graph *graph, const dn_step *step, const dn_tiling tilings[DN_TILINGS])
{
    size_t joint_spans = count_joint_spans(step, &tilings[DN_JOINT_RUNS]);
    for (dn_tiling_kind kind = 0; kind < DN_TILINGS; kind++) {
        graph->step[tilings[kind].offset] = 0;
        if (!tilings[kind].capacity || !step->span_count)
            continue;
        if (kind <= DN_WIDE_TILES)
            fill_tiles(graph, step, &tilings[kind], kind == DN_WIDE_TILES);
        else if (kind == DN_ADAPTER_BLOCKS)
            fill_blocks(graph, step, &tilings[kind]);
        else
            fill_runs(graph, step, &tilings[kind], joint_spans, kind == DN_JOINT_RUNS);
    }
}
