/* A step as one array of I32, so that it is one upload. */
#ifndef DUNLIN_EXECUTOR_PJRT_GRAPH_STEP_ARRAY_H
#define DUNLIN_EXECUTOR_PJRT_GRAPH_STEP_ARRAY_H

#include "executor/pjrt/graph/layout.h"

/* The array starts with those of these that the model needs, each with an entry for every row.
 * Padding has -1 in all. */
typedef enum {
    DN_ROW_TOKEN,
    DN_ROW_POSITION,
    DN_ROW_FIRST_KEY,
    DN_ROW_LAST_KEY, /* in a layer that looks ahead */
    DN_ROW_ROPE_TABLE,
    DN_ROW_FIRST_PAGE,  /* where the page tables of the row's span start */
    DN_ROW_TABLE_PAGES, /* how long each of them is */
    DN_ROW_WANTED,      /* entry i is wanted row i */
    DN_ROW_STATE,       /* in DN_ARRAY_STATES: what a draft's row reads, or a target's writes */
    DN_ROW_FEEDBACK,    /* there, what wanted row i writes */
    DN_ROW_ADAPTER,
    DN_ROW_SPAN_START, /* the first position of the row's span in an encoder */
    DN_ROW_SPAN_LAST,
    DN_ROW_COORDINATE,                                /* for each axis */
    DN_ROW_LOOKUP = DN_ROW_COORDINATE + DN_ROPE_AXES, /* a row of each table */
    DN_ROW_FACTOR = DN_ROW_LOOKUP + DN_MAX_LOOKUPS,   /* and the bits of its factor */
    DN_ROW_FIELDS = DN_ROW_FACTOR + DN_MAX_LOOKUPS
} dn_row_field;

/* A tile is consecutive queries of one sequence. */
enum { DN_TILE_FIRST_ROW, DN_TILE_ROWS, DN_TILE_FIELDS };

/* A run is the part of a span up to one of its saves, or beyond the last. */
enum {
    DN_RUN_SOURCE,  /* the slot that it starts from, or -1 */
    DN_RUN_SLOT,    /* that it saves into, or -1 */
    DN_RUN_TOKENS,  /* those that it replays, and then rows of the step */
    DN_RUN_UPDATES, /* those that change the state: all, or all but the last */
    DN_RUN_REPLAYED,
    DN_RUN_FIRST_ROW,
    DN_RUN_FIELDS
};

/* A block of an adapter that some row of the step names. An idle lane has the slot of no row. */
enum { DN_BLOCK_NUMBER, DN_BLOCK_SLOT, DN_BLOCK_FIELDS };

/* A tile, a run or a block. */
typedef struct dn_lane {
    int32_t length; /* of its context or of itself: what its time follows */
    int32_t fields[DN_RUN_FIELDS];
} dn_lane;

/* A loop takes `lanes` of those in each turn, and `tokens` of each at a time. At `offset` is
 * the number of turns, and then the `fields` of each lane. */
typedef struct {
    size_t tokens, lanes, capacity; /* no capacity: the bucket has no such loop */
    size_t fields, offset;
} dn_tiling;

typedef enum {
    DN_SINGLE_TILES,
    DN_WIDE_TILES,
    DN_JOINT_RUNS, /* of short spans, which advance together */
    DN_LONE_RUNS,
    DN_ADAPTER_BLOCKS,
    DN_TILINGS
} dn_tiling_kind;

typedef struct {
    size_t rows;
    size_t fields[DN_ROW_FIELDS + 1]; /* where each starts, and the last ends */
    dn_tiling tilings[DN_TILINGS];
    size_t pages, near_pages; /* where the page tables are, and how many entries fit there */
    bool has_far_pages;       /* whether more may be in DN_ARRAY_FAR_PAGES, at the same indices */
    size_t length;
} dn_step_map;

dn_step_map dn_step_map_for(const dn_pjrt_graph *graph, dn_which_model model, size_t tokens);
/* The host's buffers. */
void dn_lay_out_steps(dn_pjrt_graph *graph, dn_arena *arena);

/* ---- adapters.c ---- */

void dn_lay_out_adapters(dn_pjrt_graph *graph, dn_arena *arena);

/* ---- tiling.c ---- */

/* All but their offsets. */
void dn_plan_tilings(const dn_pjrt_graph *graph, dn_which_model model, size_t tokens,
                     dn_tiling tilings[DN_TILINGS]);
/* Writes them into the graph's step. */
void dn_fill_tilings(dn_pjrt_graph *graph, const dn_step *step,
                     const dn_tiling tilings[DN_TILINGS]);

#endif
