/* A target and its draft as programs over numbered arrays. It knows no plug-in: whoever runs it
 * keeps a buffer for each array on each device. Every program runs on all devices together, as
 * XLA's replicas, and device d is slice d % slices of replica d / slices. */
#ifndef DUNLIN_EXECUTOR_PJRT_GRAPH_GRAPH_H
#define DUNLIN_EXECUTOR_PJRT_GRAPH_GRAPH_H

#include "executor/executor.h"
#include "executor/pjrt/weights/uploader.h"

typedef struct dn_pjrt_graph dn_pjrt_graph;

/* Arrays are numbered below dn_graph_array_count. The runner itself touches only these. */
enum {
    /* I32 [limits.tokens] for each model: what each wanted row of its last step drew, or a negative
     * number. Passes only read it, and only on a replica's first device. */
    DN_ARRAY_DRAWN,
    /* F32 [rows][dn_graph_logit_count], from a head pass. Whole on every device of a replica. */
    DN_ARRAY_LOGITS = DN_ARRAY_DRAWN + DN_MODELS,
    /* With several stages, from a forward pass: F32 [dn_graph_rows][...], of which the first rows
     * are a dn_stream's. Whole on every device of a replica. No pass reads them. */
    DN_ARRAY_LEAVING_RESIDUAL,
    DN_ARRAY_LEAVING_TAPS, /* only if a draft reads states */
    /* F32 [rows][dn_state_width]. A model without a head gives these for logits, from its first
     * wanted row on. A tower's forward pass does, for each `merged` of dn_graph_rows. */
    DN_ARRAY_FINAL_STATES,
    DN_RUNNER_ARRAYS
};

static inline bool dn_gives_states(const dn_model *model)
{
    return !model->head && !model->borrows_head;
}

static inline bool dn_merges_rows(const dn_model *model)
{
    return model->encoding.merger_count > 0;
}

/* Reads no weights, so it also serves for sizing. It copies `setup`. `is_cpu` is of the plug-in.
 * Free the graph also after a failure. */
dunlin_status dn_graph_create(const dn_executor_setup *setup, bool is_cpu, dn_pjrt_graph **graph,
                              dunlin_error *error);
void dn_graph_destroy(dn_pjrt_graph *graph);
/* All but the name of the kernels. `work_bytes` is an estimate, without logits. */
void dn_graph_footprint(const dn_pjrt_graph *graph, dn_footprint *footprint);
size_t dn_graph_array_count(const dn_pjrt_graph *graph);
/* Whether this stage runs the model. Only the first has the draft. */
bool dn_graph_has(const dn_pjrt_graph *graph, dn_which_model model);
/* The rows of a model's head. */
size_t dn_graph_logit_count(const dn_pjrt_graph *graph, dn_which_model model);
/* The rows of a bucket of `tokens`, which may be a few more. */
size_t dn_graph_rows(const dn_pjrt_graph *graph, size_t tokens);
/* The smallest bucket worth having. */
size_t dn_graph_least_rows(const dn_pjrt_graph *graph);

typedef enum {
    DN_FORWARD_PASS, /* a step of up to `size` tokens in each replica */
    DN_RESUME_PASS,  /* the same from what left the last of several stages; only on the first */
    DN_CONTEXT_PASS, /* a block draft's step that is `context_only` */
    DN_ADAPTER_PASS, /* for each matrix that adapters change, a call that stores one block */
    DN_HEAD_PASS     /* logits or states of `size` wanted rows of the last; only on the first */
} dn_pass_kind;

/* Results replace their arrays' buffers. An argument may be donated only if it is also a result. */
typedef struct {
    size_t program;
    dn_array *arguments, *results;
    size_t argument_count, result_count;
} dn_pass_call;

/* Calls to make in order. Layers of one kind share a program, and so may other passes. */
typedef struct {
    char **programs; /* StableHLO */
    dn_pass_call *calls;
    size_t program_count, call_count;
} dn_pass;

/* Free the pass also after a failure. */
dunlin_status dn_graph_pass(const dn_pjrt_graph *graph, dn_which_model model, dn_pass_kind kind,
                            size_t size, dn_pass *pass, dunlin_error *error);
void dn_pass_free(dn_pass *pass);

/* Puts the weights, one matrix at a time, and all else that outlasts a step. */
dunlin_status dn_graph_load(dn_pjrt_graph *graph, dn_uploader uploader, dunlin_error *error);
/* Puts what any but a head pass of `size` reads. `steps` has one for each replica, and so has
 * `streams`, which is NULL for a forward pass of the first stage. */
dunlin_status dn_graph_put_steps(dn_pjrt_graph *graph, dn_which_model model, size_t size,
                                 const dn_step *steps, const dn_stream *streams,
                                 dn_uploader uploader, dunlin_error *error);
/* Puts what a head pass reads: it starts at wanted row `first` in all replicas. Rows past the last
 * wanted one give anything. The choice holds until the next. */
dunlin_status dn_graph_put_window(const dn_pjrt_graph *graph, size_t first, dn_uploader uploader,
                                  dunlin_error *error);

/* An adapter is held in blocks of a few ranks. Gives its slot as many as it needs, and their count.
 */
size_t dn_graph_assign_slot(dn_pjrt_graph *graph, size_t slot, const dn_adapter *adapter);
/* Puts what call number `call` of the adapter pass reads. */
dunlin_status dn_graph_put_block(dn_pjrt_graph *graph, size_t slot, const dn_adapter *adapter,
                                 size_t block, size_t call, dn_uploader uploader,
                                 dunlin_error *error);

#endif
