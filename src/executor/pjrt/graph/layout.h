/* Which arrays a graph has, and their shapes. */
#ifndef DUNLIN_EXECUTOR_PJRT_GRAPH_LAYOUT_H
#define DUNLIN_EXECUTOR_PJRT_GRAPH_LAYOUT_H

#include "executor/pjrt/graph/graph.h"
#include "executor/pjrt/weights/stack.h"

enum {
    /* From the host. */
    DN_ARRAY_STEP = DN_RUNNER_ARRAYS,
    DN_ARRAY_FAR_PAGES, /* page tables that are too long for the step's array */
    DN_ARRAY_EMBEDDINGS,
    DN_ARRAY_ENTERING_RESIDUAL,
    DN_ARRAY_ENTERING_TAPS,
    DN_ARRAY_WINDOW,
    /* Between the calls of a pass. */
    DN_ARRAY_STREAM,
    DN_ARRAY_TAP,
    DN_ARRAY_TURNS = DN_ARRAY_TAP + DN_MAX_TAPS, /* each row's cosines and sines, for each RoPE */
    /* Between passes. */
    DN_ARRAY_WANTED = DN_ARRAY_TURNS + DN_MAX_ROPES, /* for each model, before its final norm */
    DN_ARRAY_STATES = DN_ARRAY_WANTED + DN_MODELS,   /* of each slot of a page, then feedback */
    DN_FIXED_ARRAYS
};

/* One place of all pages. A row is a token's keys and then its values, as integers of their width:
 * the CPU plug-in would widen a whole array of narrow floats to write one row. */
typedef struct {
    size_t width, heads; /* the most of the layers that share it */
    dn_array rows;       /* [slots][width] */
    dn_array scales;     /* of int8: [slots][2 * heads] */
} dn_cache_place;

typedef struct {
    const dn_cache_place *place; /* NULL: the layer has no attention */
    size_t table, heads;         /* KV heads */
    dn_array table_number;       /* a scalar, so that the tables share a program */
    dn_array fp8_scales;         /* [2][heads] */
} dn_layer_pages;

typedef struct {
    const dn_model *model; /* whole. A device's sizes are those of the stacks. NULL: not here */
    dn_holders holders;
    dn_model *shards; /* NULL for a draft */
    dn_range layers;
    dn_stack *stacks; /* under the id of their first member */
    dn_page_tables tables;
    dn_cache_place *places;
    size_t place_count;
    dn_layer_pages *pages; /* for each layer */
} dn_graph_model;

/* Sizes that suit a kind of device. */
typedef struct {
    size_t segment;                  /* keys that attention takes at a time */
    size_t single_lanes;             /* tiles of one query that it takes at a time */
    size_t wide_queries, wide_lanes; /* the same for a prompt's tiles */
    size_t expanded_values;          /* of a quantised matrix that exist as floats at a time */
} dn_graph_tuning;

struct dn_pjrt_graph {
    dn_executor_setup setup;
    size_t devices;
    bool is_cpu;
    dn_graph_tuning tuning;
    dn_graph_model models[DN_MODELS];
    const dn_features *reader; /* the draft's, if it reads states */
    size_t array_count;

    /* On the host, from the load on. */
    dn_arena arena;
    int32_t *step;
    float *rows;
    uint32_t *far_pages;
    struct dn_query_tile *tiles;
};

static inline bool dn_is_first_stage(const dn_pjrt_graph *graph)
{
    return graph->setup.mesh.stage == 0;
}

static inline size_t dn_cache_slots(const dn_pjrt_graph *graph)
{
    return graph->setup.pages * DN_PAGE_TOKENS;
}

/* The most entries of a step's page tables. */
size_t dn_most_step_pages(const dn_pjrt_graph *graph, dn_which_model model, size_t tokens);
/* With no axes if the graph lacks that array. */
dn_hlo_shape dn_lasting_shape(const dn_pjrt_graph *graph, dn_array array);
dn_hlo_shape dn_cache_rows_shape(const dn_pjrt_graph *graph, const dn_graph_model *own,
                                 const dn_cache_place *place);
dn_hlo_shape dn_cache_scales_shape(const dn_pjrt_graph *graph, const dn_cache_place *place);

#endif
