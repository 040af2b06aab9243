/* Ragged attention over the paged cache: the one place where a custom kernel would stand.
 *
 * An outer loop takes the step's tiles of queries, and an inner one the segments of keys that they
 * see, both for as long as the step says. Segments lie at fixed positions and are merged in order,
 * and one that a query does not see leaves its sums as they are. */
#include "executor/pjrt/graph/blocks.h"

#include <float.h>
#include <math.h>

/* The largest value that stays finite in BF16. */
static const double LARGEST_VALUE = 0x1.fep127;

typedef struct {
    dn_trace *trace;
    const dn_paged_attention *in;
    dn_float_type type;
    dn_hlo_type operand;
    size_t K, G, H, V;
    dn_hlo_value first_page_T; /* where each row's table for this layer starts */
    dn_hlo_value rows, scales; /* the cache, with the step's tokens */
} paged;

/* A turn of the outer loop. A query that is not there sees no key. */
typedef struct {
    dn_hlo_value first_key_BQ, last_key_BQ;
    dn_hlo_value first_key_B, last_key_B, first_page_B; /* each with a last axis of 1 */
    dn_hlo_value query_BKMH;                            /* M is Q by G */
} tiles;

/* The running softmax. */
enum { SEGMENT, PEAK, TOTAL, WEIGHTED, SUMS };

static dn_hlo_value look_up_pages(dn_trace *trace, dn_hlo_value index)
{
    const dn_step_map *map = &trace->map;
    dn_hlo_value near = dn_hlo_gather(dn_trace_step(trace, map->pages, map->near_pages), index);
    if (!map->has_far_pages)
        return near;
    dn_hlo_value far = dn_hlo_gather(dn_trace_read_lasting(trace, DN_ARRAY_FAR_PAGES), index);
    return dn_hlo_select(dn_hlo_is(index, "LT", (double)map->near_pages), near, far);
}

static dn_hlo_value slots_of_rows(const paged *job)
{
    dn_hlo_value position_T = dn_trace_rows(job->trace, DN_ROW_POSITION);
    dn_hlo_value index =
        dn_hlo_add(job->first_page_T, dn_hlo_with("divide", position_T, DN_PAGE_TOKENS));
    dn_hlo_value first = dn_hlo_with("multiply", look_up_pages(job->trace, index), DN_PAGE_TOKENS);
    dn_hlo_value slot_T = dn_hlo_add(first, dn_hlo_with("remainder", position_T, DN_PAGE_TOKENS));
    return dn_hlo_where(dn_hlo_is(position_T, "GE", 0), slot_T, -1);
}

/* [K][1] */
static dn_hlo_value fp8_scales(const paged *job, bool of_values)
{
    dn_hlo_value both =
        dn_trace_read(job->trace, job->in->pages->fp8_scales, DN_SHAPE(DN_HLO_F32, 2, job->K));
    return dn_hlo_expand(dn_hlo_at(both, 0, of_values), 1);
}

static dn_hlo_value flatten_heads(dn_hlo_value x_TKH)
{
    const uint32_t *sizes = x_TKH.shape.sizes;
    return dn_hlo_reshape(x_TKH, DN_SIZES(sizes[0], sizes[1] * sizes[2]));
}

/* What the cache holds of finite values. Int8 also gives their scales. */
static dn_hlo_value scale_down(const paged *job, dn_hlo_value x_TKH, bool of_values,
                               dn_hlo_value *scale_TK1)
{
    if (job->type == DN_FP8)
        return dn_emit_nearest_fp8(dn_hlo_divide(x_TKH, fp8_scales(job, of_values)));
    if (job->type != DN_I8)
        return x_TKH;
    dn_hlo_value peak = dn_hlo_fold("maximum", dn_hlo_unary("abs", x_TKH));
    *scale_TK1 = dn_hlo_with("divide", dn_hlo_with("maximum", peak, 128 * FLT_MIN), 127);
    return dn_hlo_unary("round_nearest_even", dn_hlo_divide(x_TKH, *scale_TK1));
}

static dn_hlo_type element_type(dn_float_type type)
{
    return type == DN_F32    ? DN_HLO_F32
           : type == DN_BF16 ? DN_HLO_BF16
           : type == DN_FP8  ? DN_HLO_FP8
                             : DN_HLO_I8;
}

static dn_hlo_value write_rows(dn_trace *trace, dn_array array, dn_hlo_shape shape,
                               dn_hlo_value slot_T, dn_hlo_value rows)
{
    rows = dn_hlo_pad(dn_hlo_bitcast(rows, shape.type), 1, shape.sizes[1], 0);
    dn_hlo_value cache = dn_hlo_scatter(dn_trace_read(trace, array, shape), slot_T, rows, NULL);
    dn_trace_update(trace, array, cache);
    return cache;
}

/* Earlier queries of a tile give a value the weight 0, and 0 times NaN is NaN. So a head that is
 * not finite is stored as zeros under a key of NaN, whose score they never see. */
static void write_cache(paged *job)
{
    const dn_paged_attention *in = job->in;
    dn_trace *trace = job->trace;
    bool latent = !in->value_TKH.hlo;
    dn_hlo_value both = latent ? in->key_TKH : dn_hlo_join(in->key_TKH, in->value_TKH, 2);
    dn_hlo_value sound =
        dn_hlo_fold("and", dn_hlo_is(dn_hlo_unary("abs", both), "LE", LARGEST_VALUE));

    dn_hlo_value key_scale = {0};
    dn_hlo_value key = scale_down(job, dn_hlo_where(sound, in->key_TKH, 0), false, &key_scale);
    if (job->type != DN_I8) {
        dn_hlo_value last = dn_hlo_iota(key.hlo, DN_SHAPE(DN_HLO_I32, job->H), 0);
        last = dn_hlo_is(last, "EQ", (double)job->H - 1);
        key = dn_hlo_where(dn_hlo_or(sound, dn_hlo_unary("not", last)), key, NAN);
    }
    dn_hlo_value rows = flatten_heads(key), value_scale = key_scale;
    if (!latent) {
        dn_hlo_value value =
            scale_down(job, dn_hlo_where(sound, in->value_TKH, 0), true, &value_scale);
        rows = dn_hlo_join(rows, flatten_heads(value), 1);
    }

    const dn_cache_place *place = in->pages->place;
    dn_hlo_value slot_T = slots_of_rows(job);
    job->rows = write_rows(trace, place->rows, dn_cache_rows_shape(trace->graph, trace->own, place),
                           slot_T, dn_hlo_convert(rows, element_type(job->type)));
    if (job->type == DN_I8) {
        dn_hlo_value scales = dn_hlo_join(dn_hlo_where(sound, key_scale, NAN), value_scale, 1);
        job->scales = write_rows(trace, place->scales, dn_cache_scales_shape(trace->graph, place),
                                 slot_T, flatten_heads(scales));
    }
}

/* [B][S][width] */
static dn_hlo_value gather_pages(dn_hlo_value cache, dn_hlo_value page_BP)
{
    size_t width = cache.shape.sizes[1], pages = cache.shape.sizes[0] / DN_PAGE_TOKENS;
    const uint32_t *sizes = page_BP.shape.sizes;
    cache = dn_hlo_reshape(cache, DN_SIZES(pages, DN_PAGE_TOKENS, width));
    return dn_hlo_reshape(dn_hlo_gather(cache, page_BP),
                          DN_SIZES(sizes[0], sizes[1] * DN_PAGE_TOKENS, width));
}

/* [B][K][S][dim], from the columns at `first`. */
static dn_hlo_value take_heads(const paged *job, dn_hlo_value rows, size_t first, size_t dim)
{
    dn_hlo_value x = dn_hlo_slice(rows, 2, first, job->K * dim);
    x = dn_hlo_reshape(x, DN_SIZES(x.shape.sizes[0], x.shape.sizes[1], job->K, dim));
    return dn_hlo_transpose(x, "0213");
}

static dn_hlo_value as_operand(const paged *job, dn_hlo_value stored)
{
    return dn_hlo_convert(dn_hlo_bitcast(stored, element_type(job->type)), job->operand);
}

static dn_hlo_value lies_between(dn_hlo_value x, dn_hlo_value first, dn_hlo_value last)
{
    dn_hlo_value after = dn_hlo_compare(x, "GE", first);
    return dn_hlo_and(after, dn_hlo_compare(x, "LE", last));
}

static dn_hlo_value visible_keys(const paged *job, const tiles *turn, dn_hlo_value key_BS)
{
    size_t B = key_BS.shape.sizes[0], S = key_BS.shape.sizes[1];
    size_t Q = turn->first_key_BQ.shape.sizes[1];
    dn_hlo_value first = dn_hlo_expand(turn->first_key_BQ, 2);
    dn_hlo_value last = dn_hlo_expand(turn->last_key_BQ, 2);
    dn_hlo_value visible_BQS = lies_between(dn_hlo_expand(key_BS, 1), first, last);
    dn_hlo_value visible =
        dn_hlo_broadcast(dn_hlo_expand(visible_BQS, 2), DN_SIZES(B, Q, job->G, S));
    return dn_hlo_reshape(visible, DN_SIZES(B, 1, Q * job->G, S));
}

static void merge_segment(const paged *job, const tiles *turn, dn_hlo_value *sums)
{
    dn_trace *trace = job->trace;
    size_t S = trace->graph->tuning.segment, P = S / DN_PAGE_TOKENS, K = job->K;
    size_t B = turn->first_key_B.shape.sizes[0];
    dn_hlo_value segment_B =
        dn_hlo_add(dn_hlo_with("divide", turn->first_key_B, (double)S), sums[SEGMENT]);
    dn_hlo_value key_BS = dn_hlo_with("multiply", segment_B, (double)S);
    key_BS = dn_hlo_add(key_BS, dn_hlo_iota(&trace->hlo, DN_SHAPE(DN_HLO_I32, S), 0));
    dn_hlo_value page_BP =
        dn_hlo_add(turn->first_page_B, dn_hlo_with("multiply", segment_B, (double)P));
    page_BP = dn_hlo_add(page_BP, dn_hlo_iota(&trace->hlo, DN_SHAPE(DN_HLO_I32, P), 0));
    page_BP = look_up_pages(trace, page_BP);
    /* The other slots may hold anything. */
    dn_hlo_value is_own_BS = lies_between(key_BS, turn->first_key_B, turn->last_key_B);

    dn_hlo_value rows = gather_pages(job->rows, page_BP), scales = {0};
    dn_hlo_value key_BKSH = as_operand(job, take_heads(job, rows, 0, job->H));
    dn_hlo_value value = take_heads(job, rows, job->in->value_TKH.hlo ? K * job->H : 0, job->V);
    value = dn_hlo_where(dn_hlo_reshape(is_own_BS, DN_SIZES(B, 1, S, 1)), value, 0);

    dn_hlo_value score_BKMS = dn_emit_einsum(trace, "bkmh,bksh->bkms", turn->query_BKMH, key_BKSH);
    if (job->type == DN_I8) {
        scales = gather_pages(job->scales, page_BP);
        score_BKMS =
            dn_hlo_multiply(score_BKMS, dn_hlo_transpose(take_heads(job, scales, 0, 1), "0132"));
    }
    score_BKMS = dn_hlo_where(visible_keys(job, turn, key_BS), score_BKMS, -INFINITY);
    dn_hlo_value peak = dn_hlo_maximum(sums[PEAK], dn_hlo_fold("maximum", score_BKMS));
    dn_hlo_value keep = dn_hlo_unary("exponential", dn_hlo_subtract(sums[PEAK], peak));
    dn_hlo_value weight_BKMS = dn_hlo_unary("exponential", dn_hlo_subtract(score_BKMS, peak));
    dn_hlo_value total = dn_hlo_fold("add", weight_BKMS);
    if (job->type == DN_I8) {
        dn_hlo_value scale = dn_hlo_transpose(take_heads(job, scales, K, 1), "0132");
        scale = dn_hlo_where(dn_hlo_reshape(is_own_BS, DN_SIZES(B, 1, 1, S)), scale, 0);
        weight_BKMS = dn_hlo_multiply(weight_BKMS, scale);
    }
    dn_hlo_value weighted =
        dn_emit_einsum(trace, "bkms,bksv->bkmv", weight_BKMS, as_operand(job, value));

    sums[SEGMENT] = dn_hlo_with("add", sums[SEGMENT], 1);
    sums[PEAK] = peak;
    sums[TOTAL] = dn_hlo_add(dn_hlo_multiply(sums[TOTAL], keep), total);
    sums[WEIGHTED] = dn_hlo_add(dn_hlo_multiply(sums[WEIGHTED], keep), weighted);
}

/* Gives [B][Q][K][G][V]. */
static dn_hlo_value attend_tiles(const paged *job, const tiles *turn)
{
    dn_hlo *hlo = &job->trace->hlo;
    size_t B = turn->first_key_BQ.shape.sizes[0], Q = turn->first_key_BQ.shape.sizes[1];
    size_t K = job->K, G = job->G;
    double S = (double)job->trace->graph->tuning.segment;
    dn_hlo_value first = dn_hlo_with("divide", turn->first_key_B, S);
    dn_hlo_value later = dn_hlo_subtract(dn_hlo_with("divide", turn->last_key_B, S), first);
    dn_hlo_value last_segment = dn_hlo_reduce("maximum", dn_hlo_at(later, 1, 0), 0);

    /* A sink is a key without a value. */
    dn_hlo_value sinks = job->in->sinks_N, sums[SUMS];
    dn_hlo_shape column = DN_SHAPE(DN_HLO_F32, B, K, Q * G, 1);
    sums[SEGMENT] = dn_hlo_number(first, 0);
    sums[TOTAL] = dn_hlo_full(hlo, column, sinks.hlo != NULL);
    sums[WEIGHTED] = dn_hlo_full(hlo, DN_SHAPE(DN_HLO_F32, B, K, Q * G, job->V), 0);
    if (sinks.hlo) {
        sinks = dn_hlo_with("maximum", dn_hlo_reshape(sinks, DN_SIZES(K, 1, G)), -FLT_MAX);
        sums[PEAK] =
            dn_hlo_reshape(dn_hlo_broadcast(sinks, DN_SIZES(B, K, Q, G)), DN_SIZES(B, K, Q * G, 1));
    } else {
        sums[PEAK] = dn_hlo_full(hlo, column, -FLT_MAX);
    }
    dn_hlo_loop loop = dn_hlo_while(sums, SUMS);
    dn_hlo_do(dn_hlo_compare(sums[SEGMENT], "LE", last_segment));
    merge_segment(job, turn, sums);
    dn_hlo_end_while(loop);

    dn_hlo_value out = dn_hlo_divide(sums[WEIGHTED], sums[TOTAL]);
    return dn_hlo_transpose(dn_hlo_reshape(out, DN_SIZES(B, K, Q, G, job->V)), "02134");
}

/* Positions before a span's first key see only themselves. */
static dn_hlo_value first_keys_of_rows(const paged *job)
{
    dn_hlo_value position_T = dn_trace_rows(job->trace, DN_ROW_POSITION);
    dn_hlo_value first_T = dn_trace_rows(job->trace, DN_ROW_FIRST_KEY);
    double window = (double)dn_min(job->in->window, INT32_MAX);
    if (window > 0)
        first_T = dn_hlo_maximum(first_T, dn_hlo_with("subtract", position_T, window - 1));
    return dn_hlo_minimum(first_T, position_T);
}

static dn_hlo_value run_tiling(const paged *job, const dn_tiling *tiling, dn_hlo_value query_TKGH,
                               dn_hlo_value out_TKGV)
{
    dn_trace *trace = job->trace;
    size_t B = tiling->lanes, Q = tiling->queries;
    dn_hlo_value turns = dn_hlo_at(dn_trace_step(trace, tiling->offset, 1), 0, 0);
    dn_hlo_value list =
        dn_hlo_reshape(dn_trace_step(trace, tiling->offset + 1, 2 * tiling->capacity),
                       DN_SIZES(tiling->capacity, 2));
    dn_hlo_value first_key_T = first_keys_of_rows(job);
    dn_hlo_value position_T = dn_trace_rows(trace, DN_ROW_POSITION);

    dn_hlo_value state[] = {dn_hlo_number(turns, 0), out_TKGV};
    dn_hlo_loop loop = dn_hlo_while(state, DN_COUNT(state));
    dn_hlo_do(dn_hlo_compare(state[0], "LT", turns));
    dn_hlo_value listed = dn_hlo_rows(list, dn_hlo_with("multiply", state[0], (double)B), B);
    dn_hlo_value first_row_B = dn_hlo_slice(listed, 1, 0, 1);
    dn_hlo_value query_Q = dn_hlo_iota(&trace->hlo, DN_SHAPE(DN_HLO_I32, Q), 0);
    dn_hlo_value is_real = dn_hlo_compare(query_Q, "LT", dn_hlo_slice(listed, 1, 1, 1));
    dn_hlo_value row_BQ = dn_hlo_where(is_real, dn_hlo_add(first_row_B, query_Q), -1);

    tiles turn;
    turn.first_key_BQ = dn_hlo_where(is_real, dn_hlo_gather(first_key_T, row_BQ), INT32_MAX / 2);
    turn.last_key_BQ = dn_hlo_where(is_real, dn_hlo_gather(position_T, row_BQ), -1);
    turn.first_key_B = dn_hlo_fold("minimum", turn.first_key_BQ);
    turn.last_key_B = dn_hlo_fold("maximum", turn.last_key_BQ);
    turn.first_page_B = dn_hlo_gather(job->first_page_T, first_row_B);
    turn.query_BKMH = dn_hlo_reshape(dn_hlo_transpose(dn_hlo_gather(query_TKGH, row_BQ), "02134"),
                                     DN_SIZES(B, job->K, Q * job->G, job->H));
    state[1] = dn_hlo_scatter(state[1], row_BQ, attend_tiles(job, &turn), NULL);
    state[0] = dn_hlo_with("add", state[0], 1);
    dn_hlo_end_while(loop);
    return state[1];
}

dn_hlo_value dn_emit_paged_attention(dn_trace *trace, const dn_paged_attention *attention)
{
    const dn_model_setup *setup = &trace->own->holders.setup;
    const uint32_t *sizes = attention->query_TKGH.shape.sizes;
    bool is_exact = setup->dtype == DN_DTYPE_FLOAT32 || setup->kv_type == DN_F32;
    paged job = {trace,    attention, setup->kv_type, is_exact ? DN_HLO_F32 : DN_HLO_BF16,
                 sizes[1], sizes[2],  sizes[3],       attention->value_dim};
    dn_hlo_value table =
        dn_trace_read(trace, attention->pages->table_number, DN_SCALAR(DN_HLO_I32));
    dn_hlo_value earlier_T = dn_hlo_multiply(table, dn_trace_rows(trace, DN_ROW_TABLE_PAGES));
    job.first_page_T = dn_hlo_add(dn_trace_rows(trace, DN_ROW_FIRST_PAGE), earlier_T);
    write_cache(&job);

    dn_hlo_value query = dn_hlo_with("multiply", attention->query_TKGH, attention->scale);
    if (job.type == DN_FP8)
        query = dn_hlo_multiply(query, dn_hlo_expand(fp8_scales(&job, false), 2));
    dn_hlo_value out =
        dn_hlo_full(&trace->hlo, DN_SHAPE(DN_HLO_F32, sizes[0], job.K, job.G, job.V), 0);
    for (size_t i = 0; i < DN_TILINGS; i++)
        if (trace->map.tilings[i].capacity)
            out = run_tiling(&job, &trace->map.tilings[i], query, out);
    return job.type == DN_FP8 ? dn_hlo_multiply(out, dn_hlo_expand(fp8_scales(&job, true), 2))
                              : out;
}
