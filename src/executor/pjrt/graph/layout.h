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
    DN_ARRAY_NEW_BLOCK, /* of an adapter */
    DN_ARRAY_NEW_BLOCK_NUMBER,
    /* Between the calls of a pass. */
    DN_ARRAY_STREAM,
    DN_ARRAY_CHOICE,       /* the last indexer's keys for each row */
    DN_ARRAY_FIRST_STREAM, /* for token inputs: the stream as it entered the first layer */
    DN_ARRAY_TOKENS,       /* and the tokens of its rows */
    DN_ARRAY_MERGED,       /* what each of a tower's mergers gave */
    DN_ARRAY_TAP = DN_ARRAY_MERGED + DN_MAX_MERGERS,
    DN_ARRAY_TURNS = DN_ARRAY_TAP + DN_MAX_TAPS, /* each row's cosines and sines, for each RoPE */
    /* Between passes. */
    DN_ARRAY_WANTED = DN_ARRAY_TURNS + DN_MAX_ROPES, /* for each model, before its final norm */
    DN_ARRAY_STATES = DN_ARRAY_WANTED + DN_MODELS,   /* of each slot of a page, then feedback */
    DN_FIXED_ARRAYS
};

#define DN_LARGEST_BF16 0x1.fep127F

/* What the cache holds of a token. Narrow floats are integers of their width: the CPU plug-in would
 * widen a whole array of them to write one row. */
typedef enum {
    DN_CACHE_VALUES, /* its keys and then its values */
    DN_CACHE_SCALES, /* of int8: [2][heads] */
    DN_CACHE_INDEX_KEYS,
    DN_CACHE_PARTS
} dn_cache_part;

/* One place of all pages: for each part that has a width, an array of [slots][width]. */
typedef struct {
    size_t widths[DN_CACHE_PARTS];
    dn_array first_array;
} dn_cache_place;

/* A layer that borrows a cache has a copy of its lender's. */
typedef struct {
    const dn_cache_place *places; /* NULL: the layer has no attention */
    size_t place_count, widths[DN_CACHE_PARTS];
    size_t table, heads; /* KV heads */
    bool is_borrowed;
    dn_array table_number; /* a scalar, so that the tables share a program */
    dn_array fp8_scales;   /* [2][heads] */
} dn_layer_pages;

/* The most columns that the layer has in one of its places. */
static inline size_t dn_place_share(const dn_layer_pages *pages, dn_cache_part part)
{
    return dn_divide_up(pages->widths[part], pages->place_count);
}

typedef struct {
    dn_array array;
    dn_hlo_shape shape; /* F32, with a row for each slot */
} dn_slot_pool;

/* A delta net's part of all slots. */
typedef struct {
    size_t key_heads, value_heads; /* 0: the layer has none */
    dn_slot_pool states;
    dn_slot_pool inputs; /* of the tokens that the convolution still reads, then of the tail */
} dn_layer_slots;

enum { DN_BLOCK_RANKS = 16 };

/* What all adapters change of one matrix: [blocks][DN_BLOCK_RANKS][inputs + outputs], with each
 * rank's row of `down` and then its column of `up`. BF16 is held as in the cache. */
typedef struct {
    dn_weight_id matrix;
    size_t inputs, outputs;
    dn_array array;
} dn_change_pool;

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
    dn_layer_slots *slots; /* likewise */
    bool has_token_inputs;
    dn_change_pool *changes; /* none without adapters */
    size_t change_count;
} dn_graph_model;

/* Sizes that suit a kind of device. */
typedef struct {
    size_t segment;                  /* keys that attention takes at a time */
    size_t single_lanes;             /* tiles of one query that it takes at a time */
    size_t wide_queries, wide_lanes; /* the same for a prompt's tiles */
    size_t least_wide_span;          /* a shorter one is a tile for each token */
    size_t run_lanes;                /* short spans that a delta net takes at a time */
    size_t run_tokens;               /* of a lone span, in each round of its loop */
    size_t single_index_segments;    /* that the indexer scores at a time for one query */
    bool gathers_choices;            /* one query reads only its chosen keys, and masks no others */
    size_t adapter_lanes;            /* blocks of adapters that a product takes at a time */
    size_t least_rows;               /* of a product, and so of a step or a window of logits */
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
    struct dn_lane *lanes;
    size_t *used_blocks; /* of each slot of adapters, from 1 */
    void *block;
};

static inline bool dn_is_first_stage(const dn_pjrt_graph *graph)
{
    return graph->setup.mesh.stage == 0;
}

/* Whether this stage reads the rows of embedded tokens. */
static inline bool dn_reads_embeddings(const dn_pjrt_graph *graph)
{
    return dn_is_first_stage(graph) || graph->models[DN_TARGET].model->addend_count;
}

/* Whether the model leaves states for its own next step. */
static inline bool dn_feeds_back(const dn_pjrt_graph *graph, dn_which_model model)
{
    return model == DN_DRAFT && graph->reader && !graph->reader->block_size;
}

static inline size_t dn_cache_slots(const dn_pjrt_graph *graph)
{
    return graph->setup.pages * DN_PAGE_TOKENS;
}

/* That each slot of adapters has room for. */
static inline size_t dn_slot_blocks(const dn_pjrt_graph *graph)
{
    return dn_divide_up(graph->setup.adapters.rank, DN_BLOCK_RANKS);
}

static inline size_t dn_all_blocks(const dn_pjrt_graph *graph)
{
    return graph->setup.adapters.slots * dn_slot_blocks(graph);
}

static inline size_t dn_chosen_keys(const dn_pjrt_graph *graph, const dn_indexer *indexer)
{
    return dn_min(indexer->chosen, graph->setup.limits.length);
}

/* The keys that the indexer scores at a time, for tiles of a single query or of more. */
size_t dn_index_segment(const dn_pjrt_graph *graph, const dn_indexer *indexer, bool single);
/* The most entries of a step's page tables. */
size_t dn_most_step_pages(const dn_pjrt_graph *graph, dn_which_model model, size_t tokens);
/* With no axes if the graph lacks that array. */
dn_hlo_shape dn_lasting_shape(const dn_pjrt_graph *graph, dn_array array);
dn_hlo_shape dn_cache_shape(const dn_pjrt_graph *graph, const dn_graph_model *own,
                            const dn_cache_place *place, dn_cache_part part);
dn_hlo_shape dn_change_shape(const dn_pjrt_graph *graph, const dn_change_pool *pool, size_t blocks);
dn_hlo_type dn_cache_type(const dn_graph_model *own, dn_cache_part part);

#endif
