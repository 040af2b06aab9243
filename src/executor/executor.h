/* All that the engine knows of where a model runs. One thread at a time calls an executor. */
#ifndef DUNLIN_EXECUTOR_EXECUTOR_H
#define DUNLIN_EXECUTOR_EXECUTOR_H

#include "cache/kept/weight_file.h"
#include "executor/profile.h"
#include "model/adapter.h"
#include "model/draw.h"
#include "model/step.h"
#include "parallel/mesh.h"
#include "quant/weight.h"

typedef struct dn_executor_kind dn_executor_kind;

/* What an executor runs on. A kind's own struct starts with this. */
typedef struct {
    const dn_executor_kind *kind;
    const char *name;      /* as the option `device` has it */
    char description[128]; /* for people, such as "NVIDIA H100" */
    bool is_host;          /* its memory is the host's, so that the two sizes below do not count */
    size_t memory_bytes, free_bytes; /* of each, if it stands for several */
} dn_device;

typedef struct {
    const char *name;   /* "cpu", "cuda", "tpu" or "pjrt" */
    const char *plugin; /* NULL: look for one */
    bool is_guess;      /* nobody named it, so only an accelerator will do, and absence is quick */
    dn_mesh mesh;       /* at this process */
    size_t index;       /* of this process among those on its host */
} dn_device_request;

typedef enum { DN_DTYPE_AUTO, DN_DTYPE_BFLOAT16, DN_DTYPE_FLOAT32 } dn_dtype;
typedef enum {
    DN_ACTIVATIONS_AUTO,
    DN_ACTIVATIONS_CHECKPOINT, /* rounded as each weight's form says */
    DN_ACTIVATIONS_NONE
} dn_activation_quant;

/* A target and its draft are two models of one executor. The draft is never sharded. Its pages go
 * with the target's of the same replica and number in the first table, and it has only that table.
 * Its draws pass over the rows of its head beyond the target's vocabulary. */
typedef enum { DN_TARGET, DN_DRAFT, DN_MODELS } dn_which_model;

/* Other processes are given the draft only to tap the target for it. */
static inline bool dn_holds_draft(const dn_mesh *mesh)
{
    return mesh->stage == 0 && mesh->slice == 0;
}

typedef struct {
    const dn_model *model; /* whole; NULL: there is no draft */
    dn_conversion conversion;
    dn_dtype dtype;
    dn_activation_quant activation_quant;
    dn_float_type kv_type; /* any but F16 */
    /* It stands for a large model in a check, so `open` may try the kernels that only such get. */
    bool is_miniature;
    dn_weight_origin origin; /* for an executor that keeps packed weights */
} dn_model_setup;

typedef struct {
    dn_device *device;
    dn_model_setup models[DN_MODELS];
    dn_mesh mesh; /* at this process */
    dn_step_limits limits;
    size_t pages, slots;        /* of each replica; `plan` does not read them */
    dn_adapter_limits adapters; /* of the target; their memory counts as work space */
    size_t threads;
    bool compact;         /* the CPU may hold BF16 in 12 bits */
    bool experts_on_disk; /* the target's are read from its mapped file as they are chosen */
    dn_pool *pool;        /* of `threads`; NULL for `plan` */
    dn_profile *profile;  /* NULL for `plan` */
} dn_executor_setup;

/* The memory that it takes on a device, or on the fullest of several. */
typedef struct {
    size_t weight_bytes[DN_MODELS], work_bytes;
    size_t page_bytes; /* with the draft's part */
    size_t slot_bytes; /* of a recurrent state with its tail */
    bool needs_check;  /* a CPU's kernels want the opening check that accelerators get */
    /* Of the target's weights, what could stay in a file: all experts but one layer's worth. */
    size_t spillable_bytes;
    bool maps_weights; /* the target's */

    /* For reports. */
    dn_page_key weight_place;      /* of the file, if it maps one */
    size_t expert_bytes;           /* where some are spillable */
    size_t part_bytes[DN_PARTS];   /* of the target's weights; only for DN_ONE_RANK */
    size_t token_bytes[DN_MODELS]; /* in the KV cache, without padding */
    const char *kernels;
    const char *feed; /* what activations are in products */
} dn_footprint;

/* A kind's own struct starts with this. */
typedef struct {
    const dn_executor_kind *kind;
    /* Wanted rows are drawn in windows of this many, in order. A window may be drawn from several
     * times, until the next one is. */
    size_t window_rows;
    /* Steps run beside the host, and may hold drawn tokens. So the engine may launch the target's
     * next step once it has started all draws of the last, and before it finishes them. Otherwise a
     * model's ticket is retired before its next launch, but for one ticket in each stage. */
    bool runs_ahead;
    /* A draw costs more than a call, so a row behind a guess is drawn only if the guess held. The
     * target's draws then give every kind of score. */
    bool draws_on_host;
    double compacted; /* the share of the target's bytes that loading has saved */
} dn_executor;

typedef uint64_t dn_ticket;

/* Rows of the residual stream between pipeline stages, in the host's memory. The last stage gives
 * only the wanted rows, before the final norm, and the taps of all rows. */
typedef struct {
    float *residual_TD;
    float *taps; /* [token][tap][width], if a draft reads them */
} dn_stream;

typedef struct {
    double bytes_per_s, flops_per_s;
} dn_device_limits;

/* A tower is the target of an executor of its own, on the same device as its decoder's.
 *
 * Arrays of steps and streams have one for each replica that the executor holds, and some steps may
 * be empty, without arrays. After a call on a step fails, the executor touches no step or draw of
 * the caller's again, and only `keep_alive` and `close` may follow. */
struct dn_executor_kind {
    /* One process holds all slices and replicas of its stage, and not one of them. */
    bool holds_stage;
    /* Fails with the cause and a remedy if there is no such device. */
    dunlin_status (*attach)(const dn_device_request *request, dn_device **device,
                            dunlin_error *error);
    void (*detach)(dn_device *device);

    /* Sizes without loading, and refuses by name what it cannot run. */
    dunlin_status (*plan)(const dn_executor_setup *setup, dn_footprint *footprint,
                          dunlin_error *error);
    /* The models outlive it, but their sources are read only here. Close it also after a failure,
     * unless it is NULL. */
    dunlin_status (*open)(const dn_executor_setup *setup, dn_executor **executor,
                          dunlin_error *error);
    void (*close)(dn_executor *executor);

    /* Starts a step, which must stay as it is until it is retired. Steps run in the order of their
     * launches. `entering` is NULL on the first stage. A target's step also leaves the state of
     * each token in the draft's pages, if the draft reads states. */
    dunlin_status (*launch)(dn_executor *executor, dn_which_model model, const dn_step *steps,
                            const dn_stream *entering, dn_ticket *ticket, dunlin_error *error);
    /* Starts draws from distinct ascending rows of one window. Only one set for each replica is
     * under way at a time, and it must stay as it is until it is finished. */
    dunlin_status (*start_draws)(dn_executor *executor, dn_ticket ticket, size_t replica,
                                 const dn_draw *draws, size_t count, dunlin_error *error);
    /* Waits, and gives a result for each. */
    dunlin_status (*finish_draws)(dn_executor *executor, dn_ticket ticket, size_t replica,
                                  dn_drawn *results, dunlin_error *error);
    /* Waits, and gives the logits of the executor's own part of the vocabulary, for wanted rows of
     * one window. Rows lie `stride` floats apart. */
    dunlin_status (*read_logits)(dn_executor *executor, dn_ticket ticket, size_t replica,
                                 dn_range rows, float *logits, size_t stride, dunlin_error *error);
    /* For a model without a head, which is not drawn from: waits, and gives the states of all
     * wanted rows, each of dn_state_width. A tower's steps want all rows, and give one for each
     * `merged`. */
    dunlin_status (*read_states)(dn_executor *executor, dn_ticket ticket, size_t replica,
                                 float *states, dunlin_error *error);
    /* NULL unless steps run on the caller's thread. There a tower's launch only begins its step.
     * This goes on with it for about `seconds`, and says whether it is done, so that another
     * executor's steps can run in between. The result does not depend on the pauses. Reading runs
     * the rest, and retiring drops it. */
    dunlin_status (*advance)(dn_executor *executor, dn_ticket ticket, double seconds, bool *done,
                             dunlin_error *error);
    /* With several stages: waits, and gives what leaves this one. */
    dunlin_status (*read_stream)(dn_executor *executor, dn_ticket ticket, const dn_stream *leaving,
                                 dunlin_error *error);
    /* On the first of several stages: takes what left the last, so that the target's `steps` can be
     * drawn from under a new ticket. The ticket of their launch is retired by then. */
    dunlin_status (*resume)(dn_executor *executor, const dn_step *steps, const dn_stream *returned,
                            dn_ticket *ticket, dunlin_error *error);
    /* Waits for the step, also if nothing was drawn from it, and frees the ticket. */
    dunlin_status (*retire)(dn_executor *executor, dn_ticket ticket, dunlin_error *error);

    /* These need all tickets to be retired. The first three may be NULL. */

    /* Free pages, whose memory goes back to the system. Only for a pool that takes memory as it is
     * used. */
    void (*discard_pages)(dn_executor *executor, size_t replica, dn_range pages);
    void (*discard_slots)(dn_executor *executor, size_t replica, dn_range slots); /* likewise */
    /* For an executor that must be called while idle. Returns when that is next due. */
    double (*keep_alive)(dn_executor *executor);
    /* Copies an adapter within the limits into a slot, from 1, of every replica. It may hold it in
     * BF16 unless the dtype is float32. */
    dunlin_status (*set_adapter)(dn_executor *executor, size_t slot, const dn_adapter *adapter,
                                 dunlin_error *error);
    /* Times a plain read and the best multiply-add, summed over devices. */
    dunlin_status (*measure)(dn_executor *executor, dn_device_limits *limits, dunlin_error *error);
};

#endif
