/* cuda_experts CASE FORM [float32]
 * Holds the CUDA executor's experts against plain arithmetic, with the choices of the CPU's router.
 * See made_weights.h. */
#include "executor/cpu/experts/router.h"
#include "made_weights.h"

enum { MOST_EXPERTS = 128, SPARE_TOKENS = 9 };

typedef struct {
    dn_routing routing;
    size_t width, hidden, shared, tokens;
    dn_range held; /* none: all */
    bool has_biases, has_correction, has_ties, has_no_norm, stores;
    /* Gives expert e's matrix `part` another form. */
    dn_weight_form (*vary)(dn_weight_form form, size_t e, size_t part, size_t inputs);
} recipe;

static dn_experts_block *const block = &layer.blocks[0].experts;
static dn_norm norms[2];
static dn_linear reader;

static dn_mlp add_mlp(const recipe *r, dn_weight_form form, size_t e, size_t F)
{
    dn_linear parts[3];
    for (size_t part = 0; part < DN_COUNT(parts); part++) {
        size_t inputs = part < 2 ? r->width : F;
        parts[part] = add_linear(r->vary ? r->vary(form, e, part, inputs) : form,
                                 part < 2 ? F : r->width, inputs, r->has_biases);
    }
    return (dn_mlp){parts[0], parts[1], parts[2]};
}

/* Experts 3 apart get one router row, and so the same score. */
static void tie_experts(size_t width)
{
    const dn_weight_source *router = weights[block->router.matrix].source;
    for (size_t k = 3 * width; k < block->routing.experts * width; k++) {
        router->weight_RC[k] = router->weight_RC[k - 3 * width];
        memcpy(router->values + k * sizeof(float), &(float){(float)router->weight_RC[k]},
               sizeof(float));
    }
}

static void open_block(const recipe *r, dn_weight_form form)
{
    size_t E = r->routing.experts;
    layer.blocks[0] = (dn_model_block){
        DN_EXPERTS_BLOCK,
        .experts = {{r->has_biases ? DN_CLAMPED_SWIGLU : DN_SILU, 1.5F}, r->routing}};
    layer.block_count = 1;
    block->held = r->held.first || r->held.count ? r->held : (dn_range){0, E};
    block->router.matrix =
        add_weight(DN_WEIGHT_ROUTER, (dn_weight_form){.type = DN_F32}, E, r->width);
    block->router.bias = r->has_biases ? add_vector(DN_WEIGHT_BIAS, E) : 0;
    block->correction_E = r->has_correction ? add_vector(DN_WEIGHT_BIAS, E) : 0;
    if (r->has_ties)
        tie_experts(r->width);
    block->experts_E = allocate(E, sizeof(dn_mlp));
    for (size_t e = block->held.first; e < block->held.first + block->held.count; e++)
        block->experts_E[e] = add_mlp(r, form, e, r->hidden);
    if (r->shared)
        block->shared = add_mlp(r, form, 0, r->shared);
    norms[0] = (dn_norm){r->has_no_norm ? 0 : add_vector(DN_WEIGHT_NORM, r->width), 0.01F};
    norms[1] = (dn_norm){add_vector(DN_WEIGHT_NORM, r->width), 0.01F};
    reader = add_linear(form, 16, r->width, false);
    open_model(r->width, r->tokens + SPARE_TOKENS);
}

static void expect_block(const recipe *r, const float *x, expected *sum)
{
    float normed[MOST_COLUMNS], logits[MOST_EXPERTS], corrections[MOST_EXPERTS] = {0};
    float scratch[2 * MOST_EXPERTS], weight_X[MOST_EXPERTS];
    uint32_t expert_X[MOST_EXPERTS];
    normalize(norms[0], x, r->width, normed);
    for (size_t e = 0, E = apply(block->router, normed, sum); e < E; e++) {
        logits[e] = (float)sum[e].value;
        corrections[e] = r->has_correction ? (float)values_of(block->correction_E)[e] : 0;
    }
    dn_route(&r->routing, corrections, logits, scratch, expert_X, weight_X);
    for (size_t d = 0; d < r->width; d++)
        sum[d] = r->stores ? (expected){0} : (expected){x[d], 0.01 * fabsf(x[d])};
    for (size_t i = 0; i < r->routing.chosen; i++)
        if (dn_range_has(block->held, expert_X[i]))
            add_mlp_output(&block->experts_E[expert_X[i]], block->activation, normed, weight_X[i],
                           sum);
    if (r->shared)
        add_mlp_output(&block->shared, block->activation, normed, 1, sum);
}

static float *read_stream(dn_cuda_tokens tokens, const dn_cuda_input *input, size_t count)
{
    dn_cuda_rows output = rows_on_card(NULL, 0, tokens.most, 0, 16, DN_F32);
    dn_cuda_multiply(products, tokens, input, &reader, 1, (dn_cuda_output){output});
    return rows_from_card(output, count, tokens.most, 16);
}

/* Also checks that the norm which it prepares is the one that a launch of its own gives. */
static float *run_block(const recipe *r, const float *x, size_t count, size_t most)
{
    dn_cuda_tokens tokens = tokens_on_card(count, most);
    dn_cuda_rows stream = rows_on_card(x, count, most, r->width, r->width, DN_F32);
    dn_cuda_input input = {stream, r->width, norms[0]}, next = {stream, r->width, norms[1]},
                  unprepared = next;
    dn_cuda_run_experts(products, tokens, &input, block, true,
                        (dn_cuda_output){stream, !r->stores, &next});
    const float *prepared = read_stream(tokens, &next, count);
    require_same_bits(prepared, read_stream(tokens, &unprepared, count), count * 16);
    return rows_from_card(stream, count, most, r->width);
}

static void check_block(const recipe *r, dn_weight_form form)
{
    size_t D = r->width, T = r->tokens;
    snprintf(doing, sizeof doing, "%zu of %zu experts", r->routing.chosen, r->routing.experts);
    open_block(r, form);
    float *x = random_rows(T, D, 1);
    const float *first = run_block(r, x, T, T);
    for (size_t t = 0; t < T; t++) {
        expected wanted[MOST_COLUMNS] = {0};
        expect_block(r, x + t * D, wanted);
        compare(first + t * D, wanted, D, tolerance(3), t);
    }
    require_same_bits(run_block(r, x + D, 1, 8), first + D, D);
    /* A token that is not finite spoils no other. */
    x[0] = NAN;
    require_same_bits(run_block(r, x, 3, 3 + SPARE_TOKENS) + D, first + D, 2 * D);
    for (size_t width = 8; T > 128 && width <= 128; width *= width == 8 ? 4 : 2) {
        products->tuning.expert_tile_tokens = width;
        require_same_bits(run_block(r, x + D, T - 1, T), first + D, (T - 1) * D);
    }
    close_model();
}

static void routing(const named_form *form)
{
    static const recipe recipes[] = {
        {{8, 2, 1, 1, 1, false, true, 1}, 40, 24, 0, 9},
        {{5, 5, 1, 1, 1, false, false, 1}, 37, 21, 19, 8, .has_biases = true},
        {{70, 3, 1, 1, 1, false, true, 1}, 24, 8, 0, 12, .has_ties = true},
        {{16, 4, 4, 2, 1, false, false, 16}, 32, 16, 16, 10},
        {{72, 5, 36, 3, 2, true, true, 2.5F}, 16, 8, 8, 7, .has_correction = true},
        {{12, 3, 4, 2, 2, true, true, 1}, 520, 8, 0, 5, .has_ties = true, .has_no_norm = true},
        {{36, 34, 1, 1, 1, true, true, 1}, 8, 8, 0, 3, {3, 11}, .stores = true},
        {{8, 2, 1, 1, 1, false, true, 1}, 32, 16, 16, 10, {8, 0}},
    };
    for (size_t i = 0; i < DN_COUNT(recipes); i++)
        check_block(&recipes[i], form->form);
}

/* Enough tokens for an expert to fill more than the widest tile. */
static void tiles(const named_form *form)
{
    check_block(&(recipe){{3, 2, 1, 1, 1, false, true, 1}, 136, 136, 0, 200, .has_biases = true},
                form->form);
}

static void segments(const named_form *form)
{
    check_block(&(recipe){{4, 2, 1, 1, 1, false, true, 1}, 264, 264, 32, 6, .has_biases = true},
                form->form);
}

static dn_weight_form own_order(dn_weight_form form, size_t e, size_t part, size_t inputs)
{
    return (e + part) % 4 ? with_order(form, inputs, e * 50) : form;
}

static dn_weight_form own_scale(dn_weight_form form, size_t e, size_t part, size_t inputs)
{
    (void)inputs;
    form.rounding = (dn_rounding){part < 2 ? DN_ROUND_FP8 : DN_ROUND_NONE, 0.01F * (float)(e + 1)};
    return form;
}

static dn_weight_form own_format(dn_weight_form form, size_t e, size_t part, size_t inputs)
{
    (void)inputs;
    return e == 1 ? form : FORMS[(e * 3 + part / 2) % DN_COUNT(FORMS)].form;
}

/* Experts that differ from each other. */
static void mixed(const named_form *form)
{
    recipe r = {{7, 3, 1, 1, 1, false, true, 1}, 72, 40, 24, 10, .vary = own_order};
    check_block(&r, form->form);
    r.vary = own_scale;
    check_block(&r, form->form);
    r.vary = own_format;
    check_block(&r, form->form);
}

int main(int count, char **arguments)
{
    static const named_case cases[] = {
        {"routing", routing}, {"tiles", tiles}, {"segments", segments}, {"mixed", mixed}};
    return run_case(cases, DN_COUNT(cases), count, arguments);
}
