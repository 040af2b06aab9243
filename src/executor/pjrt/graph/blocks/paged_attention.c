/* Ragged attention over the paged cache: the one place where a custom kernel would stand.
 *
 * An outer loop takes the step's tiles of queries, and an inner one the segments of keys that they
 * see, both for as long as the step says. Segments lie at fixed positions and are merged in order,
 * and one that a query does not see leaves its sums as they are. */
#include "executor/pjrt/graph/blocks/cache.h"

#include <float.h>
#include <math.h>

typedef struct {
    dn_cache_view view;
    dn_float_type type;
    size_t K, G, H, V;
    const dn_paged_attention *in; /* NULL while caching */
} paged;

/* A turn of the outer loop. */
typedef struct {
    dn_tile_turn turn;
    dn_hlo_value query_BKMH; /* M is Q by G */
    dn_hlo_value choice_BQC; /* may be none */
    bool gathers;            /* segments are parts of the choice, and not of the sequence */
} tiles;

/* The running softmax. */
enum { SEGMENT, PEAK, TOTAL, WEIGHTED, SUMS };

/* [K][1] */
static dn_hlo_value fp8_scales(const paged *job, bool of_values)
{
    dn_hlo_value both = dn_trace_read(job->view.trace, job->view.pages->fp8_scales,
                                      DN_SHAPE(DN_HLO_F32, 2, job->K));
    return dn_hlo_expand(dn_hlo_at(both, 0, of_values), 1);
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

/* Earlier queries of a tile give a value the weight 0, and 0 times NaN is NaN. So a head that is
 * not finite is stored as zeros under a key of NaN, whose score they never see. */
void dn_emit_caching(dn_trace *trace, size_t layer, dn_hlo_value key_TKH, dn_hlo_value value_TKH)
{
    const uint32_t *sizes = key_TKH.shape.sizes;
    const paged *job = &(paged){dn_view_cache(trace, layer), trace->own->holders.setup.kv_type,
                                .K = sizes[1], .H = sizes[2]};
    bool latent = !value_TKH.hlo;
    dn_hlo_value both = latent ? key_TKH : dn_hlo_join(key_TKH, value_TKH, 2);
    dn_hlo_value sound =
        dn_hlo_fold("and", dn_hlo_is(dn_hlo_unary("abs", both), "LE", DN_LARGEST_BF16));

    dn_hlo_value key_scale = {0};
    dn_hlo_value key = scale_down(job, dn_hlo_where(sound, key_TKH, 0), false, &key_scale);
    if (job->type != DN_I8) {
        dn_hlo_value last = dn_hlo_iota(key.hlo, DN_SHAPE(DN_HLO_I32, job->H), 0);
        last = dn_hlo_is(last, "EQ", (double)job->H - 1);
        key = dn_hlo_where(dn_hlo_or(sound, dn_hlo_unary("not", last)), key, NAN);
    }
    dn_hlo_value rows = dn_flatten_heads(key), value_scale = key_scale;
    if (!latent) {
        dn_hlo_value value = scale_down(job, dn_hlo_where(sound, value_TKH, 0), true, &value_scale);
        rows = dn_hlo_join(rows, dn_flatten_heads(value), 1);
    }

    dn_emit_cache_write(&job->view, DN_CACHE_VALUES, dn_hlo_convert(rows, element_type(job->type)));
    if (job->type == DN_I8) {
        dn_hlo_value scales = dn_hlo_join(dn_hlo_where(sound, key_scale, NAN), value_scale, 1);
        dn_emit_cache_write(&job->view, DN_CACHE_SCALES, dn_flatten_heads(scales));
    }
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
    return dn_hlo_convert(dn_hlo_bitcast(stored, element_type(job->type)), job->view.operand);
}

/* [B][Q][S]. The choice is first summed into a word of bits for each 32 keys, which takes neither a
 * scatter nor a comparison of each key with each choice. */
static dn_hlo_value chosen_keys(dn_hlo_value choice_BQC, dn_hlo_value key_BS)
{
    enum { BITS = 32 };
    dn_hlo *hlo = key_BS.hlo;
    size_t B = key_BS.shape.sizes[0], S = key_BS.shape.sizes[1], Q = choice_BQC.shape.sizes[1];
    dn_hlo_value first = dn_hlo_expand(dn_hlo_slice(key_BS, 1, 0, 1), 2);
    dn_hlo_value place = dn_hlo_bitcast(dn_hlo_subtract(choice_BQC, first), DN_HLO_U32);
    place = dn_hlo_expand(place, 2);
    dn_hlo_value one = dn_hlo_number(place, 1);
    dn_hlo_value bit = dn_hlo_binary("shift_left", one, dn_hlo_with("remainder", place, BITS));
    dn_hlo_value word = dn_hlo_iota(hlo, DN_SHAPE(DN_HLO_U32, S / BITS, 1), 0);
    dn_hlo_value is_in_word = dn_hlo_compare(dn_hlo_with("divide", place, BITS), "EQ", word);
    dn_hlo_value words = dn_hlo_fold("or", dn_hlo_where(is_in_word, bit, 0));
    dn_hlo_value bits = dn_hlo_binary("shift_right_logical", words,
                                      dn_hlo_iota(hlo, DN_SHAPE(DN_HLO_U32, BITS), 0));
    return dn_hlo_reshape(dn_hlo_is(dn_hlo_and(bits, one), "NE", 0), DN_SIZES(B, Q, S));
}

/* [B][1][M][S] */
static dn_hlo_value visible_keys(const paged *job, const tiles *set, dn_hlo_value key_BS)
{
    dn_hlo_value visible_BQS = dn_emit_visibility(&set->turn, key_BS);
    if (set->choice_BQC.hlo && !set->gathers)
        visible_BQS = dn_hlo_and(visible_BQS, chosen_keys(set->choice_BQC, key_BS));
    const uint32_t *sizes = visible_BQS.shape.sizes;
    size_t B = sizes[0], Q = sizes[1], S = sizes[2];
    dn_hlo_value visible =
        dn_hlo_broadcast(dn_hlo_expand(visible_BQS, 2), DN_SIZES(B, Q, job->G, S));
    return dn_hlo_reshape(visible, DN_SIZES(B, 1, Q * job->G, S));
}

static dn_key_segment find_segment(const paged *job, const tiles *set, dn_hlo_value number)
{
    size_t S = job->view.trace->graph->tuning.segment;
    if (!set->gathers)
        return dn_numbered_segment(&job->view, &set->turn, S, number);
    dn_hlo_value choice_CB = dn_hlo_transpose(dn_hlo_at(set->choice_BQC, 1, 0), "10");
    choice_CB = dn_hlo_pad(choice_CB, 0, dn_round_up(choice_CB.shape.sizes[0], S), -1);
    dn_hlo_value key_SB = dn_hlo_rows(choice_CB, dn_hlo_with("multiply", number, (double)S), S);
    return dn_listed_segment(&job->view, &set->turn, dn_hlo_transpose(key_SB, "10"));
}

static dn_hlo_value last_segment_of(const paged *job, const tiles *set)
{
    size_t S = job->view.trace->graph->tuning.segment;
    dn_hlo_value last = dn_last_segment(&set->turn, S);
    if (!set->gathers)
        return last;
    size_t segments = dn_divide_up(set->choice_BQC.shape.sizes[2], S);
    return dn_hlo_with("minimum", last, (double)segments - 1);
}

static void merge_segment(const paged *job, const tiles *set, dn_hlo_value *sums)
{
    dn_trace *trace = job->view.trace;
    dn_key_segment segment = find_segment(job, set, sums[SEGMENT]);
    dn_hlo_value key_BS = segment.key_BS;
    size_t B = key_BS.shape.sizes[0], S = key_BS.shape.sizes[1], K = job->K;
    /* The other slots may hold anything. */
    dn_hlo_value is_own_BS = dn_hlo_is_between(key_BS, set->turn.first_key_B, set->turn.last_key_B);

    dn_hlo_value rows = dn_emit_cache_read(&job->view, DN_CACHE_VALUES, &segment), scales = {0};
    dn_hlo_value key_BKSH = as_operand(job, take_heads(job, rows, 0, job->H));
    bool latent = rows.shape.sizes[2] == job->H;
    dn_hlo_value value = take_heads(job, rows, latent ? 0 : K * job->H, job->V);
    value = dn_hlo_where(dn_hlo_reshape(is_own_BS, DN_SIZES(B, 1, S, 1)), value, 0);

    dn_hlo_value score_BKMS = dn_emit_einsum(trace, "bkmh,bksh->bkms", set->query_BKMH, key_BKSH);
    if (job->type == DN_I8) {
        scales = dn_emit_cache_read(&job->view, DN_CACHE_SCALES, &segment);
        score_BKMS =
            dn_hlo_multiply(score_BKMS, dn_hlo_transpose(take_heads(job, scales, 0, 1), "0132"));
    }
    score_BKMS = dn_hlo_where(visible_keys(job, set, key_BS), score_BKMS, -INFINITY);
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
static dn_hlo_value attend_tiles(const paged *job, const tiles *set)
{
    dn_hlo *hlo = &job->view.trace->hlo;
    size_t B = set->turn.row_BQ.shape.sizes[0], Q = set->turn.row_BQ.shape.sizes[1];
    size_t K = job->K, G = job->G;
    dn_hlo_value last_segment = last_segment_of(job, set);

    /* A sink is a key without a value. */
    dn_hlo_value sinks = job->in->sinks_N, sums[SUMS];
    dn_hlo_shape column = DN_SHAPE(DN_HLO_F32, B, K, Q * G, 1);
    sums[SEGMENT] = dn_hlo_number(last_segment, 0);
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
    merge_segment(job, set, sums);
    dn_hlo_end_while(loop);

    dn_hlo_value out = dn_hlo_divide(sums[WEIGHTED], sums[TOTAL]);
    return dn_hlo_transpose(dn_hlo_reshape(out, DN_SIZES(B, K, Q, G, job->V)), "02134");
}

/* A prompt's queries choose different keys, so it is cheaper for them to share all and mask. */
static dn_hlo_value run_tiling(const paged *job, const dn_tiling *tiling, dn_hlo_value query_TKGH,
                               dn_hlo_value out_TKGV)
{
    tiles set = {0};
    dn_begin_tile_turns(&job->view, tiling, job->G, out_TKGV, &set.turn);
    dn_hlo_value row_BQ = set.turn.row_BQ;
    size_t B = row_BQ.shape.sizes[0], Q = row_BQ.shape.sizes[1];
    set.query_BKMH = dn_hlo_reshape(dn_hlo_transpose(dn_hlo_gather(query_TKGH, row_BQ), "02134"),
                                    DN_SIZES(B, job->K, Q * job->G, job->H));
    if (job->in->choice.hlo) {
        set.choice_BQC = dn_hlo_gather(job->in->choice, row_BQ);
        set.gathers = Q == 1 && job->view.trace->graph->tuning.gathers_choices;
    }
    return dn_end_tile_turns(&set.turn, attend_tiles(job, &set));
}

dn_hlo_value dn_emit_paged_attention(dn_trace *trace, const dn_paged_attention *attention)
{
    const uint32_t *sizes = attention->query_TKGH.shape.sizes;
    paged job = {dn_view_cache(trace, attention->layer),
                 trace->own->holders.setup.kv_type,
                 .K = sizes[1],
                 .G = sizes[2],
                 .H = sizes[3],
                 .V = attention->value_dim,
                 .in = attention};
    dn_hlo_value query = dn_hlo_with("multiply", attention->query_TKGH, attention->scale);
    if (job.type == DN_FP8)
        query = dn_hlo_multiply(query, dn_hlo_expand(fp8_scales(&job, false), 2));
    dn_hlo_value out =
        dn_hlo_full(&trace->hlo, DN_SHAPE(DN_HLO_F32, sizes[0], job.K, job.G, job.V), 0);
    for (dn_tiling_kind kind = DN_SINGLE_TILES; kind <= DN_WIDE_TILES; kind++)
        if (trace->map.tilings[kind].capacity)
            out = run_tiling(&job, &trace->map.tilings[kind], query, out);
    return job.type == DN_FP8 ? dn_hlo_multiply(out, dn_hlo_expand(fp8_scales(&job, true), 2))
                              : out;
}
