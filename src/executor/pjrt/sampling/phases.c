#include "executor/pjrt/sampling/phases.h"

#include <math.h>
#include <stddef.h>

static dn_hlo_value take_logits(dn_hlo *hlo, dn_window_shape shape)
{
    return dn_hlo_argument(hlo, DN_SHAPE(DN_HLO_F32, shape.rows, shape.columns));
}

#define TAKE_STRUCTS(hlo, type, count)                                                             \
    dn_hlo_argument(hlo, DN_SHAPE(DN_HLO_I32, count, DN_WORDS(type)))

/* A member of each struct, as a column. */
#define MEMBER(structs, type, member, as)                                                          \
    dn_hlo_bitcast(dn_hlo_slice(structs, 1, offsetof(type, member) / sizeof(int32_t), 1), as)

static dn_hlo_value counted(dn_hlo_value logit_RV, dn_window_shape shape)
{
    return dn_hlo_slice(logit_RV, 1, 0, shape.vocab);
}

static dn_hlo_value widened(dn_hlo_value logit_RV, dn_window_shape shape)
{
    return dn_hlo_pad(logit_RV, 1, shape.columns, -INFINITY);
}

static dn_hlo_value columns_of(dn_hlo_value x_RV)
{
    dn_hlo_shape shape = x_RV.shape;
    shape.type = DN_HLO_I32;
    return dn_hlo_iota(x_RV.hlo, shape, 1);
}

/* INT32_MAX if there is none. */
static dn_hlo_value first_column_where(dn_hlo_value holds_RV)
{
    return dn_hlo_fold("minimum", dn_hlo_where(holds_RV, columns_of(holds_RV), INT32_MAX));
}

static void write_edit(dn_hlo *hlo, dn_window_shape shape)
{
    size_t count = shape.rows * DN_EDITS_PER_ROW;
    dn_hlo_value all =
        dn_hlo_reshape(take_logits(hlo, shape), DN_SIZES(shape.rows * shape.columns));
    dn_hlo_value edits = TAKE_STRUCTS(hlo, dn_device_edit, count);
    dn_hlo_value place =
        dn_hlo_reshape(MEMBER(edits, dn_device_edit, place, DN_HLO_I32), DN_SIZES(count));
    dn_hlo_value penalty = MEMBER(edits, dn_device_edit, repetition_penalty, DN_HLO_F32);
    dn_hlo_value x = dn_hlo_expand(dn_hlo_gather(all, place), 1);
    x = dn_hlo_add(x, MEMBER(edits, dn_device_edit, bias, DN_HLO_F32));
    x = dn_hlo_select(dn_hlo_is(x, "GT", 0), dn_hlo_divide(x, penalty),
                      dn_hlo_multiply(x, penalty));
    x = dn_hlo_subtract(x, MEMBER(edits, dn_device_edit, frequency_penalty, DN_HLO_F32));
    x = dn_hlo_subtract(x, MEMBER(edits, dn_device_edit, presence_penalty, DN_HLO_F32));
    all = dn_hlo_scatter(all, place, dn_hlo_reshape(x, DN_SIZES(count)), NULL);
    dn_hlo_result(dn_hlo_reshape(all, DN_SIZES(shape.rows, shape.columns)));
}

static void write_mask(dn_hlo *hlo, dn_window_shape shape)
{
    size_t words = dn_mask_words(shape);
    dn_hlo_value logit_RV = counted(take_logits(hlo, shape), shape);
    dn_hlo_value masks = dn_hlo_argument(hlo, DN_SHAPE(DN_HLO_U32, shape.rows, words));
    dn_hlo_value bits = dn_hlo_binary("shift_right_logical", dn_hlo_expand(masks, 2),
                                      dn_hlo_iota(hlo, DN_SHAPE(DN_HLO_U32, 32), 0));
    bits = dn_hlo_slice(dn_hlo_reshape(bits, DN_SIZES(shape.rows, words * 32)), 1, 0, shape.vocab);
    dn_hlo_result(widened(
        dn_hlo_where(dn_hlo_is(dn_hlo_with("and", bits, 1), "NE", 0), logit_RV, -INFINITY), shape));
}

static dn_hlo_value from(dn_hlo_value logit_RV, dn_hlo_value least_R)
{
    return dn_hlo_where(dn_hlo_compare(logit_RV, "GE", least_R), logit_RV, -INFINITY);
}

/* (logit - peak) * scale, which is 0 at the peak also if the scale is infinite. */
static dn_hlo_value tempered(dn_hlo_value logit_RV, dn_hlo_value peak_R, dn_hlo_value scale_R)
{
    return dn_hlo_where(dn_hlo_compare(logit_RV, "NE", peak_R),
                        dn_hlo_multiply(dn_hlo_subtract(logit_RV, peak_R), scale_R), 0);
}

/* Floats in the order of unsigned integers. Those below the lowest finite one are -infinity. */
static dn_hlo_value float_of_key(dn_hlo_value key)
{
    enum { LOWEST_FINITE = 0x00800000 };
    dn_hlo_value bits = dn_hlo_select(dn_hlo_is(key, "GE", 0x1p31), dn_hlo_with("xor", key, 0x1p31),
                                      dn_hlo_unary("not", key));
    return dn_hlo_where(dn_hlo_is(key, "GE", LOWEST_FINITE), dn_hlo_bitcast(bits, DN_HLO_F32),
                        -INFINITY);
}

/* The highest bound at and above which the weights add up to the goal, found a bit at a time. */
static dn_hlo_value highest_bound(dn_hlo_value logit_RV, dn_hlo_value weight_RV,
                                  dn_hlo_value goal_R)
{
    dn_hlo *hlo = logit_RV.hlo;
    enum { TURN, KEY };
    dn_hlo_value state[] = {dn_hlo_full(hlo, DN_SCALAR(DN_HLO_I32), 0),
                            dn_hlo_full(hlo, DN_SHAPE(DN_HLO_U32, goal_R.shape.sizes[0], 1), 0)};
    dn_hlo_loop loop = dn_hlo_while(state, DN_COUNT(state));
    dn_hlo_do(dn_hlo_is(state[TURN], "LT", 32));
    dn_hlo_value bit = dn_hlo_binary("shift_right_logical", dn_hlo_number(state[KEY], 0x1p31),
                                     dn_hlo_convert(state[TURN], DN_HLO_U32));
    dn_hlo_value tried = dn_hlo_or(state[KEY], bit);
    dn_hlo_value above =
        dn_hlo_where(dn_hlo_compare(logit_RV, "GE", float_of_key(tried)), weight_RV, 0);
    state[KEY] =
        dn_hlo_select(dn_hlo_compare(dn_hlo_fold("add", above), "GE", goal_R), tried, state[KEY]);
    state[TURN] = dn_hlo_with("add", state[TURN], 1);
    dn_hlo_end_while(loop);
    return float_of_key(state[KEY]);
}

static void write_cut(dn_hlo *hlo, dn_window_shape shape)
{
    dn_hlo_value logit_RV = counted(take_logits(hlo, shape), shape);
    dn_hlo_value cuts = TAKE_STRUCTS(hlo, dn_device_cut, shape.rows);
    dn_hlo_value count_R = MEMBER(cuts, dn_device_cut, count, DN_HLO_F32);
    dn_hlo_value share_R = MEMBER(cuts, dn_device_cut, share, DN_HLO_F32);
    dn_hlo_value peak_R = dn_hlo_fold("maximum", logit_RV);
    logit_RV =
        from(logit_RV, dn_hlo_add(peak_R, MEMBER(cuts, dn_device_cut, below_peak, DN_HLO_F32)));

    dn_hlo_value by_share = dn_hlo_is(count_R, "EQ", 0);
    dn_hlo_value odds_RV = dn_hlo_unary(
        "exponential", tempered(logit_RV, peak_R, MEMBER(cuts, dn_device_cut, scale, DN_HLO_F32)));
    dn_hlo_value weight_RV = dn_hlo_where(by_share, odds_RV, 1);
    dn_hlo_value goal_R =
        dn_hlo_select(by_share, dn_hlo_multiply(share_R, dn_hlo_fold("add", weight_RV)), count_R);
    dn_hlo_value least_R = highest_bound(logit_RV, weight_RV, goal_R);
    /* A goal that rounds to 0 is met by any bound. */
    least_R = dn_hlo_select(dn_hlo_compare(least_R, "LT", peak_R), least_R, peak_R);
    dn_hlo_value is_cut = dn_hlo_or(dn_hlo_is(count_R, "GT", 0), dn_hlo_is(share_R, "LT", 1));
    dn_hlo_result(widened(from(logit_RV, dn_hlo_where(is_cut, least_R, -INFINITY)), shape));
}

/* Only sums, products, shifts and conversions between integers have 64 bits, which a compiler for
 * TPUs turns into pairs of 32. */
static dn_hlo_value with_word(const char *operation, dn_hlo_value x, uint64_t word)
{
    return dn_hlo_binary(operation, x, dn_hlo_constant(x.hlo, DN_SCALAR(DN_HLO_U64), &word));
}

static dn_hlo_value folded(dn_hlo_value x, uint64_t shift)
{
    return dn_hlo_binary("xor", x, with_word("shift_right_logical", x, shift));
}

/* dn_mix */
static dn_hlo_value mixed(dn_hlo_value x)
{
    x = with_word("add", x, 0x9e3779b97f4a7c15);
    x = with_word("multiply", folded(x, 30), 0xbf58476d1ce4e5b9);
    x = with_word("multiply", folded(x, 27), 0x94d049bb133111eb);
    return folded(x, 31);
}

static dn_hlo_value float_of_bits(dn_hlo_value random, uint64_t first, uint64_t count)
{
    random = with_word("and", with_word("shift_right_logical", random, first), (1ULL << count) - 1);
    return dn_hlo_convert(dn_hlo_convert(random, DN_HLO_I32), DN_HLO_F32);
}

/* Large noise comes of a small `u`, where F32 is finest. */
static dn_hlo_value gumbel(dn_hlo_value random)
{
    dn_hlo_value high = dn_hlo_with("multiply", float_of_bits(random, 38, 26), 0x1p-26);
    dn_hlo_value low =
        dn_hlo_with("multiply", dn_hlo_with("add", float_of_bits(random, 12, 26), 0.5), 0x1p-52);
    dn_hlo_value u = dn_hlo_with("minimum", dn_hlo_add(high, low), 1 - 0x1p-24);
    dn_hlo_value wait =
        dn_hlo_unary("negate", dn_hlo_unary("log_plus_one", dn_hlo_unary("negate", u)));
    return dn_hlo_unary("negate", dn_hlo_unary("log", wait));
}

static dn_hlo_value take_tokens(dn_hlo *hlo, dn_window_shape shape)
{
    return dn_hlo_argument(hlo, DN_SHAPE(DN_HLO_I32, shape.columns));
}

static void write_noise(dn_hlo *hlo, dn_window_shape shape)
{
    dn_hlo_value logit_RV = counted(take_logits(hlo, shape), shape);
    dn_hlo_value draws = TAKE_STRUCTS(hlo, dn_device_draw, shape.rows);
    dn_hlo_value token_V = shape.has_tokens
                               ? dn_hlo_slice(take_tokens(hlo, shape), 0, 0, shape.vocab)
                               : dn_hlo_iota(hlo, DN_SHAPE(DN_HLO_I32, shape.vocab), 0);
    dn_hlo_value low =
        dn_hlo_convert(MEMBER(draws, dn_device_draw, noise_low, DN_HLO_U32), DN_HLO_U64);
    dn_hlo_value high =
        dn_hlo_convert(MEMBER(draws, dn_device_draw, noise_high, DN_HLO_U32), DN_HLO_U64);
    dn_hlo_value noise_RV = gumbel(mixed(dn_hlo_add(
        dn_hlo_or(with_word("shift_left", high, 32), low), dn_hlo_convert(token_V, DN_HLO_U64))));

    dn_hlo_value peak_R = dn_hlo_fold("maximum", logit_RV);
    dn_hlo_value scale_R = MEMBER(draws, dn_device_draw, scale, DN_HLO_F32);
    dn_hlo_value least_R =
        dn_hlo_add(peak_R, MEMBER(draws, dn_device_draw, below_peak, DN_HLO_F32));
    dn_hlo_value is_kept =
        dn_hlo_and(dn_hlo_compare(logit_RV, "GE", least_R), dn_hlo_is(logit_RV, "GT", -INFINITY));
    dn_hlo_value score_RV =
        dn_hlo_where(is_kept, dn_hlo_add(tempered(logit_RV, peak_R, scale_R), noise_RV), -INFINITY);
    dn_hlo_result(widened(dn_hlo_select(dn_hlo_is(scale_R, "GT", 0), score_RV, logit_RV), shape));
}

static dn_hlo_value beside(dn_hlo_value words, dn_hlo_value more)
{
    return dn_hlo_join(words, dn_hlo_bitcast(more, DN_HLO_I32), 1);
}

static void write_pick(dn_hlo *hlo, dn_window_shape shape)
{
    dn_hlo_value whole_RV = take_logits(hlo, shape), logit_RV = counted(whole_RV, shape);
    dn_hlo_value score_RV = counted(take_logits(hlo, shape), shape);
    dn_hlo_value given_R =
        MEMBER(TAKE_STRUCTS(hlo, dn_device_draw, shape.rows), dn_device_draw, given, DN_HLO_I32);

    dn_hlo_value best_R = dn_hlo_fold("maximum", score_RV);
    dn_hlo_value peak_R = dn_hlo_fold("maximum", logit_RV);
    dn_hlo_value sum_R =
        dn_hlo_fold("add", dn_hlo_unary("exponential", dn_hlo_subtract(logit_RV, peak_R)));
    dn_hlo_value is_finite = dn_hlo_is(dn_hlo_unary("abs", best_R), "LT", INFINITY);
    dn_hlo_value column_R =
        dn_hlo_where(is_finite, first_column_where(dn_hlo_compare(score_RV, "EQ", best_R)), -1);
    column_R = dn_hlo_select(dn_hlo_is(given_R, "GE", 0), given_R, column_R);
    /* The sum is NaN unless the logits are numbers. */
    column_R = dn_hlo_where(dn_hlo_is(sum_R, "GT", 0), column_R, -1);
    dn_hlo_value token_R = column_R;
    if (shape.has_tokens)
        token_R = dn_hlo_where(dn_hlo_is(column_R, "GE", 0),
                               dn_hlo_gather(take_tokens(hlo, shape), column_R), -1);

    dn_hlo_value start_R =
        dn_hlo_with("multiply", dn_hlo_iota(hlo, column_R.shape, 0), (double)shape.columns);
    dn_hlo_value own_R =
        dn_hlo_gather(dn_hlo_reshape(whole_RV, DN_SIZES(shape.rows * shape.columns)),
                      dn_hlo_add(start_R, column_R));
    dn_hlo_value greater_R =
        dn_hlo_fold("add", dn_hlo_convert(dn_hlo_compare(logit_RV, "GT", own_R), DN_HLO_I32));
    dn_hlo_value picked = beside(token_R, dn_hlo_with("add", greater_R, 1));
    dn_hlo_result(beside(beside(beside(picked, own_R), peak_R), sum_R));
}

/* Each turn finds the likeliest of those that come after the last. */
static void write_top(dn_hlo *hlo, dn_window_shape shape)
{
    dn_hlo_value logit_RV = counted(take_logits(hlo, shape), shape);
    dn_hlo_value count = dn_hlo_argument(hlo, DN_SCALAR(DN_HLO_I32));
    enum { TURN, COLUMN, LOGIT, ENTRIES };
    dn_hlo_value state[] = {
        dn_hlo_number(count, 0),
        dn_hlo_full(hlo, DN_SHAPE(DN_HLO_I32, shape.rows, 1), -1),
        dn_hlo_full(hlo, DN_SHAPE(DN_HLO_F32, shape.rows, 1), INFINITY),
        dn_hlo_full(hlo, DN_SHAPE(DN_HLO_I32, DN_DEVICE_TOP, shape.rows, DN_WORDS(dn_top_entry)),
                    0),
    };
    dn_hlo_loop loop = dn_hlo_while(state, DN_COUNT(state));
    dn_hlo_do(dn_hlo_compare(state[TURN], "LT", count));
    dn_hlo_value is_later =
        dn_hlo_or(dn_hlo_compare(logit_RV, "LT", state[LOGIT]),
                  dn_hlo_and(dn_hlo_compare(logit_RV, "EQ", state[LOGIT]),
                             dn_hlo_compare(columns_of(logit_RV), "GT", state[COLUMN])));
    state[LOGIT] = dn_hlo_fold("maximum", dn_hlo_where(is_later, logit_RV, -INFINITY));
    state[COLUMN] =
        first_column_where(dn_hlo_and(is_later, dn_hlo_compare(logit_RV, "EQ", state[LOGIT])));
    state[ENTRIES] = dn_hlo_set_rows(state[ENTRIES], state[TURN],
                                     dn_hlo_expand(beside(state[COLUMN], state[LOGIT]), 0));
    state[TURN] = dn_hlo_with("add", state[TURN], 1);
    dn_hlo_end_while(loop);
    dn_hlo_result(state[ENTRIES]);
}

static void write_keep(dn_hlo *hlo, dn_window_shape shape)
{
    dn_hlo_value token_R =
        MEMBER(TAKE_STRUCTS(hlo, dn_picked, shape.rows), dn_picked, token, DN_HLO_I32);
    dn_hlo_value row_R = MEMBER(TAKE_STRUCTS(hlo, dn_device_draw, shape.rows), dn_device_draw,
                                wanted_row, DN_HLO_I32);
    dn_hlo_result(dn_hlo_scatter(dn_hlo_full(hlo, DN_SHAPE(DN_HLO_I32, shape.wanted), -1), row_R,
                                 token_R, NULL));
}

char *dn_sampling_text(dn_sampling_phase phase, dn_window_shape shape)
{
    static void (*const writers[DN_SAMPLING_PHASES])(dn_hlo *, dn_window_shape) = {
        write_edit, write_mask, write_cut, write_noise, write_pick, write_top, write_keep};
    dn_hlo hlo = {0};
    writers[phase](&hlo, shape);
    return dn_hlo_finish(&hlo);
}
