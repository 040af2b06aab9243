/* A step as one array of I32, so that it is one upload. */
#ifndef DUNLIN_EXECUTOR_PJRT_GRAPH_STEP_ARRAY_H
#define DUNLIN_EXECUTOR_PJRT_GRAPH_STEP_ARRAY_H

#include "executor/pjrt/graph/layout.h"

/* The array starts with these, each with an entry for every row. Padding has -1 in all. */
typedef enum {
    DN_ROW_TOKEN,
    DN_ROW_POSITION,
    DN_ROW_FIRST_KEY,
    DN_ROW_ROPE_TABLE,
    DN_ROW_FIRST_PAGE,  /* where the page tables of the row's span start */
    DN_ROW_TABLE_PAGES, /* how long each of them is */
    DN_ROW_WANTED,      /* entry i is wanted row i */
    DN_ROW_STATE,       /* in DN_ARRAY_STATES: what a draft's row reads, or a target's writes */
    DN_ROW_FEEDBACK,    /* there, what wanted row i writes */
    DN_ROW_FIELDS
} dn_row_field;

/* Consecutive queries of one sequence. */
typedef struct dn_query_tile {
    int32_t first_row, rows, end;
} dn_query_tile;

/* Attention takes `lanes` tiles at a time, of up to `queries` each. At `offset` is the number of
 * such turns, and then each tile's first row and count, the longest contexts first. */
typedef struct {
    size_t queries, lanes, capacity; /* no capacity: the bucket has no such tiles */
    size_t offset;
} dn_tiling;

enum { DN_SINGLE_TILES, DN_WIDE_TILES, DN_TILINGS };

typedef struct {
    size_t rows;
    dn_tiling tilings[DN_TILINGS];
    size_t pages, near_pages; /* where the page tables are, and how many entries fit there */
    bool has_far_pages;       /* whether more may be in DN_ARRAY_FAR_PAGES, at the same indices */
    size_t length;
} dn_step_map;

dn_step_map dn_step_map_for(const dn_pjrt_graph *graph, dn_which_model model, size_t tokens);
/* The host's buffers. */
void dn_lay_out_steps(dn_pjrt_graph *graph, dn_arena *arena);

#endif
