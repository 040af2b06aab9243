/* The gated delta net: the one place where a custom kernel would stand.
 *
 * An outer loop takes the step's runs (see step_array.h), one in each lane. It loads their slots,
 * an inner loop takes them token by token, and it saves them. Only those slots of the pool are
 * touched.
 *
 * A token's *input* is what the convolution reads, and then its decay and strength. Beside its
 * state, a slot has the inputs of the tokens just before its position and of its tail. So a token
 * that is replayed passes the same operations as one that is new.
 *
 * Axes: B lanes, U tokens of a round of the inner loop, K key heads, G value heads of each, H a
 * key's values, V a value's, W an input's. */
#include "executor/pjrt/graph/blocks/blocks.h"

#include <math.h>

typedef struct {
    dn_trace *trace;
    const dn_delta_block *block;
    const dn_layer_slots *slots;
    dn_hlo_value input_TW, weight_JC, rate_N; /* J: taps */
} delta_net;

/* A turn of the outer loop. The fields of its runs have a last axis of 1. */
typedef struct {
    dn_hlo_value fields[DN_RUN_FIELDS];
    dn_hlo_value kept_BLW; /* the inputs of the slots that they start from */
} run_turn;

/* What the recurrence takes of U tokens. */
typedef struct {
    dn_hlo_value query_BUK1H, key_BUK1H, value_BUKGV, decay_BUKG1, strength_BUKG1;
    dn_hlo_value overlap_BUK11; /* of its key and its query */
    dn_hlo_value updates_BU111; /* whether it changes the state */
} tokens;

/* The state of both loops. Only the outer one has the pools. */
enum { COUNTER, OUT, STATES, INNER_STATE, KEPT = INNER_STATE, OUTER_STATE };

/* [B][count][W]: those from the run's token `first` on, which may lie before its start. */
static dn_hlo_value inputs_from(const delta_net *net, const run_turn *turn, dn_hlo_value first,
                                size_t count)
{
    const uint32_t *sizes = turn->kept_BLW.shape.sizes;
    size_t B = sizes[0], L = sizes[1];
    dn_hlo_value token_BI =
        dn_hlo_add(first, dn_hlo_iota(first.hlo, DN_SHAPE(DN_HLO_I32, B, count), 1));
    dn_hlo_value new_BI = dn_hlo_subtract(token_BI, turn->fields[DN_RUN_REPLAYED]);
    dn_hlo_value fresh =
        dn_hlo_gather(net->input_TW, dn_hlo_add(turn->fields[DN_RUN_FIRST_ROW], new_BI));
    dn_hlo_value lane =
        dn_hlo_with("multiply", dn_hlo_iota(first.hlo, token_BI.shape, 0), (double)L);
    dn_hlo_value place =
        dn_hlo_with("add", dn_hlo_add(lane, token_BI), (double)net->block->taps - 1);
    dn_hlo_value kept =
        dn_hlo_gather(dn_hlo_reshape(turn->kept_BLW, DN_SIZES(B * L, sizes[2])), place);
    return dn_hlo_select(dn_hlo_expand(dn_hlo_is(new_BI, "LT", 0), 2), kept, fresh);
}

static dn_hlo_value convolve(const delta_net *net, dn_hlo_value input_BIW, size_t U)
{
    dn_hlo_value channels = dn_hlo_slice(input_BIW, 2, 0, net->weight_JC.shape.sizes[1]), sum = {0};
    for (size_t tap = 0; tap < net->block->taps; tap++) {
        dn_hlo_value weight_C = dn_hlo_at(net->weight_JC, 0, tap);
        dn_hlo_value term = dn_hlo_multiply(dn_hlo_slice(channels, 1, tap, U), weight_C);
        sum = tap ? dn_hlo_add(sum, term) : term;
    }
    return dn_emit_silu(sum);
}

static dn_hlo_value unit_length(dn_hlo_value x)
{
    dn_hlo_value squares = dn_hlo_fold("add", dn_hlo_multiply(x, x));
    return dn_hlo_multiply(x, dn_hlo_unary("rsqrt", dn_hlo_with("add", squares, 1e-6)));
}

static dn_hlo_value softplus(dn_hlo_value x)
{
    dn_hlo_value small =
        dn_hlo_unary("exponential", dn_hlo_unary("negate", dn_hlo_unary("abs", x)));
    dn_hlo_value rest = dn_hlo_unary("log_plus_one", small);
    return dn_hlo_add(dn_hlo_with("maximum", x, 0), rest);
}

static tokens prepare(const delta_net *net, const run_turn *turn, dn_hlo_value first,
                      dn_hlo_value updates_BU)
{
    size_t B = updates_BU.shape.sizes[0], U = updates_BU.shape.sizes[1];
    size_t K = net->slots->key_heads, N = net->slots->value_heads, G = N / K;
    size_t H = net->block->key_dim, V = net->block->value_dim, C = 2 * K * H + N * V;
    size_t before = net->block->taps - 1;
    dn_hlo_value input_BIW =
        inputs_from(net, turn, dn_hlo_with("subtract", first, (double)before), before + U);
    dn_hlo_value mixed_BUC = convolve(net, input_BIW, U);
    dn_hlo_value units = unit_length(
        dn_hlo_reshape(dn_hlo_slice(mixed_BUC, 2, 0, 2 * K * H), DN_SIZES(B, U, 2 * K, 1, H)));
    /* Or a GPU would make them again for each token. */
    units = dn_hlo_unary("optimization_barrier", units);
    dn_hlo_value own_BUW = dn_hlo_slice(input_BIW, 1, before, U);
    dn_hlo_value decay = dn_hlo_multiply(softplus(dn_hlo_slice(own_BUW, 2, C, N)), net->rate_N);

    tokens ready = {.updates_BU111 = dn_hlo_reshape(updates_BU, DN_SIZES(B, U, 1, 1, 1))};
    ready.query_BUK1H = dn_hlo_with("multiply", dn_hlo_slice(units, 2, 0, K), 1 / sqrt((double)H));
    ready.key_BUK1H = dn_hlo_slice(units, 2, K, K);
    ready.overlap_BUK11 = dn_hlo_fold("add", dn_hlo_multiply(ready.key_BUK1H, ready.query_BUK1H));
    ready.value_BUKGV =
        dn_hlo_reshape(dn_hlo_slice(mixed_BUC, 2, 2 * K * H, N * V), DN_SIZES(B, U, K, G, V));
    ready.decay_BUKG1 = dn_hlo_reshape(dn_hlo_unary("exponential", decay), DN_SIZES(B, U, K, G, 1));
    ready.strength_BUKG1 = dn_hlo_reshape(
        dn_hlo_unary("logistic", dn_hlo_slice(own_BUW, 2, C + N, N)), DN_SIZES(B, U, K, G, 1));
    return ready;
}

/* What the state holds for the key and for the query, each [B][K][G][V]. XLA's CPU would write out
 * all terms of a sum that is not a product, but matrix units are wasted on two rows. */
static void recall(const delta_net *net, dn_hlo_value state_BKGHV, dn_hlo_value both[2])
{
    if (!net->trace->graph->is_cpu) {
        for (size_t i = 0; i < 2; i++)
            both[i] = dn_hlo_reduce("add", dn_hlo_scale_by(state_BKGHV, both[i]), 3);
        return;
    }
    const uint32_t *sizes = state_BKGHV.shape.sizes;
    dn_hlo_value x = dn_hlo_expand(dn_hlo_join(both[0], both[1], 2), 2);
    x = dn_hlo_broadcast(x, DN_SIZES(sizes[0], sizes[1], sizes[2], 2, sizes[3]));
    x = dn_hlo_einsum("bkgih,bkghv->bkgiv", x, state_BKGHV);
    for (size_t i = 0; i < 2; i++)
        both[i] = dn_hlo_at(x, 3, i);
}

/* Gives [B][K][G][V]. The query meets the old state and the change apart, so that one pass over the
 * state serves both it and the key. */
static dn_hlo_value take_token(const delta_net *net, const tokens *ready, size_t u,
                               dn_hlo_value *state_BKGHV)
{
    dn_hlo_value query = dn_hlo_at(ready->query_BUK1H, 1, u);
    dn_hlo_value key = dn_hlo_at(ready->key_BUK1H, 1, u);
    dn_hlo_value decay = dn_hlo_at(ready->decay_BUKG1, 1, u);
    dn_hlo_value both[] = {key, query};
    recall(net, *state_BKGHV, both);
    dn_hlo_value recalled = both[0], answer = both[1];

    dn_hlo_value change = dn_hlo_at(ready->value_BUKGV, 1, u);
    change = dn_hlo_subtract(change, dn_hlo_multiply(decay, recalled));
    change = dn_hlo_multiply(change, dn_hlo_at(ready->strength_BUKG1, 1, u));

    dn_hlo_value updates = dn_hlo_at(ready->updates_BU111, 1, u);
    dn_hlo_value added = dn_hlo_expand(dn_hlo_where(updates, change, 0), 3);
    added = dn_hlo_scale_by(added, dn_hlo_where(updates, key, 0));
    *state_BKGHV =
        dn_hlo_add(dn_hlo_scale_by(*state_BKGHV, dn_hlo_where(updates, decay, 1)), added);

    dn_hlo_value overlap = dn_hlo_at(ready->overlap_BUK11, 1, u);
    answer = dn_hlo_multiply(decay, answer);
    return dn_hlo_add(answer, dn_hlo_multiply(overlap, change));
}

static void advance(const delta_net *net, const run_turn *turn, size_t U, dn_hlo_value *state)
{
    dn_hlo_value count_B = turn->fields[DN_RUN_TOKENS];
    dn_hlo_value longest = dn_hlo_reduce("maximum", dn_hlo_at(count_B, 1, 0), 0);
    state[COUNTER] = dn_hlo_number(longest, 0);
    dn_hlo_loop loop = dn_hlo_while(state, INNER_STATE);
    dn_hlo_do(dn_hlo_compare(state[COUNTER], "LT", longest));
    dn_hlo_value token_U =
        dn_hlo_add(state[COUNTER], dn_hlo_iota(longest.hlo, DN_SHAPE(DN_HLO_I32, U), 0));
    dn_hlo_value is_real_BU = dn_hlo_compare(token_U, "LT", count_B);
    tokens ready = prepare(net, turn, state[COUNTER],
                           dn_hlo_compare(token_U, "LT", turn->fields[DN_RUN_UPDATES]));
    dn_hlo_value out_BUKGV = {0};
    for (size_t u = 0; u < U; u++) {
        /* A GPU's compiler would take minutes to weigh all ways of fusing several tokens. */
        if (u)
            state[STATES] = dn_hlo_unary("optimization_barrier", state[STATES]);
        dn_hlo_value out = dn_hlo_expand(take_token(net, &ready, u, &state[STATES]), 1);
        out_BUKGV = u ? dn_hlo_join(out_BUKGV, out, 1) : out;
    }
    dn_hlo_value new_BU = dn_hlo_subtract(token_U, turn->fields[DN_RUN_REPLAYED]);
    dn_hlo_value row_BU = dn_hlo_add(turn->fields[DN_RUN_FIRST_ROW], new_BU);
    row_BU = dn_hlo_where(dn_hlo_and(is_real_BU, dn_hlo_is(new_BU, "GE", 0)), row_BU, -1);
    state[OUT] = dn_hlo_scatter(state[OUT], row_BU, out_BUKGV, NULL);
    state[COUNTER] = dn_hlo_with("add", state[COUNTER], (double)U);
    dn_hlo_end_while(loop);
}

/* Zeros for a negative slot, whatever the pool holds. */
static dn_hlo_value load(dn_hlo_value pool, dn_hlo_value slot_B)
{
    dn_hlo_value loaded = dn_hlo_gather(pool, slot_B), has_slot = dn_hlo_is(slot_B, "GE", 0);
    while (dn_shape_rank(has_slot.shape) < dn_shape_rank(loaded.shape))
        has_slot = dn_hlo_expand(has_slot, 1);
    return dn_hlo_where(has_slot, loaded, 0);
}

static void run_tiling(const delta_net *net, const dn_tiling *tiling, dn_hlo_value *state)
{
    dn_hlo_loop loop;
    dn_hlo_value listed = dn_trace_begin_turns(net->trace, tiling, state, OUTER_STATE, &loop);
    run_turn turn;
    for (size_t field = 0; field < DN_RUN_FIELDS; field++)
        turn.fields[field] = dn_hlo_slice(listed, 1, field, 1);
    dn_hlo_value source_B = dn_hlo_at(listed, 1, DN_RUN_SOURCE);
    turn.kept_BLW = load(state[KEPT], source_B);
    dn_hlo_value inner[INNER_STATE] = {
        [OUT] = state[OUT], [STATES] = load(state[STATES], source_B)};
    advance(net, &turn, tiling->tokens, inner);

    /* The counter has passed all updates. But without it the write below need not wait for the
     * loop's reads, and XLA's CPU would copy the pool. */
    dn_hlo_value updates_B = dn_hlo_minimum(turn.fields[DN_RUN_UPDATES], inner[COUNTER]);
    /* The tail is simply what follows. What is not the span's is never replayed. */
    dn_hlo_value first_kept_B = dn_hlo_with("subtract", updates_B, (double)net->block->taps - 1);
    dn_hlo_value kept_BLW = inputs_from(net, &turn, first_kept_B, turn.kept_BLW.shape.sizes[1]);
    dn_hlo_value slot_B = dn_hlo_at(listed, 1, DN_RUN_SLOT);
    state[KEPT] = dn_hlo_scatter(state[KEPT], slot_B, kept_BLW, NULL);
    state[STATES] = dn_hlo_scatter(state[STATES], slot_B, inner[STATES], NULL);
    state[OUT] = inner[OUT];
    dn_hlo_end_while(loop);
}

static dn_hlo_value convolution_weights(dn_trace *trace, const dn_delta_block *block)
{
    dn_hlo_value all = dn_emit_vector(trace, block->query_taps);
    all = dn_hlo_join(all, dn_emit_vector(trace, block->key_taps), 0);
    all = dn_hlo_join(all, dn_emit_vector(trace, block->value_taps), 0);
    all = dn_hlo_reshape(all, DN_SIZES(all.shape.sizes[0] / block->taps, block->taps));
    return dn_hlo_transpose(all, "10");
}

dn_hlo_value dn_emit_delta(dn_trace *trace, const dn_delta_block *block, size_t layer,
                           dn_hlo_value x_TD)
{
    const dn_layer_slots *slots = &trace->own->slots[layer];
    size_t T = x_TD.shape.sizes[0], K = slots->key_heads, N = slots->value_heads;
    const dn_linear linears[] = {block->gate,  block->query, block->key,
                                 block->value, block->decay, block->strength};
    dn_hlo_value projected[DN_COUNT(linears)];
    dn_emit_linears(trace, linears, DN_COUNT(linears), DN_NO_MEMBER, x_TD, projected);
    delta_net net = {trace, block, slots, projected[1], convolution_weights(trace, block)};
    for (size_t i = 2; i < DN_COUNT(linears); i++)
        net.input_TW = dn_hlo_join(net.input_TW, projected[i], 1);
    net.rate_N = dn_hlo_unary(
        "negate", dn_hlo_unary("exponential", dn_emit_vector(trace, block->log_rate_N)));

    dn_hlo_value state[OUTER_STATE];
    state[OUT] = dn_hlo_full(x_TD.hlo, DN_SHAPE(DN_HLO_F32, T, K, N / K, block->value_dim), 0);
    state[STATES] = dn_trace_read(trace, slots->states.array, slots->states.shape);
    state[KEPT] = dn_trace_read(trace, slots->inputs.array, slots->inputs.shape);
    for (dn_tiling_kind kind = DN_JOINT_RUNS; kind <= DN_LONE_RUNS; kind++)
        if (trace->map.tilings[kind].capacity)
            run_tiling(&net, &trace->map.tilings[kind], state);
    dn_trace_update(trace, slots->states.array, state[STATES]);
    dn_trace_update(trace, slots->inputs.array, state[KEPT]);

    dn_hlo_value out = dn_flatten_heads(dn_emit_norm(trace, block->norm, state[OUT]));
    return dn_emit_linear(trace, block->output, DN_NO_MEMBER,
                          dn_hlo_multiply(out, dn_emit_silu(projected[0])));
}
