/* cuda_products CASE FORM [float32]
 * Holds the CUDA executor's dense products against plain arithmetic. See made_weights.h. */
#include "made_weights.h"

static dn_packing packing_of(dn_linear linear)
{
    return products->weights.table[linear.matrix].packing;
}

/* Whether the packing has that tile. */
static bool force_tile(dn_packing packing, dn_tile_choice choice)
{
    if (!products->tuning.rules)
        products->tuning.rules = malloc(sizeof(dn_tile_rule));
    REQUIRE(products->tuning.rules, "out of memory");
    products->tuning.rules[0] = (dn_tile_rule){packing, .choice = choice};
    products->tuning.rule_count = 1;
    snprintf(doing, sizeof doing, "tile %s, %s, %zu stages", dn_tile_names[choice.tile],
             choice.splits ? "split" : "whole", choice.stages);
    return dn_tile_fits(dn_cuda_device_of(cuda), packing, choice.tile, choice.stages);
}

typedef struct {
    dn_linear linears[DN_MOST_PARTS];
    size_t parts, rows, columns;
    dn_float_type input_type, output_type;
    size_t padding; /* of both strides */
    dn_norm norm;
} projection;

static float *project(const projection *p, const float *x, size_t count, size_t most)
{
    dn_cuda_input input = {
        rows_on_card(x, count, most, p->columns, p->columns + p->padding, p->input_type),
        p->columns, p->norm};
    dn_cuda_rows output = rows_on_card(NULL, 0, most, 0, p->rows + p->padding, p->output_type);
    dn_cuda_multiply(products, tokens_on_card(count, most), &input, p->linears, p->parts,
                     (dn_cuda_output){output});
    return rows_from_card(output, count, most, p->rows);
}

static float *check_projection(const projection *p, const float *x, size_t count, double share)
{
    float *found = project(p, x, count, count), normed[MOST_COLUMNS];
    expected wanted[MOST_COLUMNS] = {0};
    for (size_t t = 0; t < count; t++) {
        normalize(p->norm, x + t * p->columns, p->columns, normed);
        for (size_t part = 0, row = 0; part < p->parts; part++)
            row += apply(p->linears[part], normed, wanted + row);
        compare(found + t * p->rows, wanted, p->rows, share, t);
    }
    return found;
}

static projection add_projection(dn_weight_form form, size_t rows, size_t columns)
{
    return (projection){{add_linear(form, rows, columns, true)},
                        1,
                        rows,
                        columns,
                        setup.dtype == DN_DTYPE_FLOAT32 ? DN_F32 : DN_BF16,
                        DN_F32};
}

/* Below, at and above the sizes of a strip, a tile, a step and a slab. Activations are far beyond
 * F16's range. */
static void sizes(const named_form *form)
{
    static const size_t shapes[][2] = {{1, 2},    {15, 15},  {16, 16},  {17, 17},
                                       {63, 63},  {64, 64},  {65, 65},  {31, 127},
                                       {32, 128}, {33, 129}, {20, 392}, {18, 1601}};
    projection all[DN_COUNT(shapes)];
    for (size_t i = 0; i < DN_COUNT(shapes); i++)
        all[i] = add_projection(form->form, shapes[i][0], shapes[i][1]);
    open_model(64, 9);
    dn_packing packing = packing_of(all[DN_COUNT(all) - 1].linears[0]);
    REQUIRE(packing == (setup.dtype == DN_DTYPE_FLOAT32 ? DN_PACKED_PLAIN : form->packing),
            "packing %d", packing);
    for (size_t i = 0; i < DN_COUNT(all); i++) {
        snprintf(doing, sizeof doing, "%zu x %zu", all[i].rows, all[i].columns);
        size_t count = 7 + i % 3;
        all[i].padding = i % 4 == 3 ? 3 : i % 2 * 8;
        check_projection(&all[i], random_rows(count, all[i].columns, i % 2 ? 1e12F : 1), count,
                         EXACT);
    }
    close_model();
}

/* Every tile, at its edges, gives the bits that the first did. */
static void tiles(const named_form *form)
{
    enum { TOKENS = 129, COLUMNS = 424 };
    projection p = add_projection(form->form, 257, COLUMNS);
    open_model(COLUMNS, (size_t)3 * TOKENS);
    const float *x = random_rows(TOKENS, COLUMNS, 1),
                *first = check_projection(&p, x, TOKENS, EXACT);
    size_t turn = 0;
    for (dn_tile_name tile = 0; tile < DN_TILES; tile++)
        for (size_t count = dn_tile_shapes[tile].tokens - 1;
             count <= dn_tile_shapes[tile].tokens + 1; count++, turn++) {
            size_t stages = tile <= DN_TILE_64X32 ? 2 + turn * 7 % 9 : 2 + turn % 2;
            dn_tile_choice choice = {tile, turn % 2, stages, turn % 3};
            while (!force_tile(form->packing, choice) && choice.stages > 2)
                choice.stages--;
            if (!force_tile(form->packing, choice))
                continue;
            size_t skipped = random_size(&generator, 0, TOKENS - count);
            size_t most = count + (turn % 3 == 1 ? dn_tile_shapes[tile].tokens + 1 : 0);
            require_same_bits(project(&p, x + skipped * COLUMNS, count, most),
                              first + skipped * p.rows, count * p.rows);
        }
    /* With room for the partial sums of one tile of tokens, each takes a launch. */
    force_tile(form->packing, (dn_tile_choice){DN_TILE_64X8, true, 3});
    products->scratch_bytes[DN_SCRATCH_PARTIALS] =
        (size_t)320 * 8 * sizeof(float) *
        dn_segments_for(&products->tuning, form->packing, p.rows, COLUMNS);
    require_same_bits(project(&p, x, 20, 20), first, 20 * p.rows);
    close_model();
}

/* Three linears in one call, whose forms agree or not, under a norm or not. */
static void parts(const named_form *form)
{
    enum { COLUMNS = 200, TOKENS = 11 };
    static const size_t rows[] = {70, 16, 33};
    dn_weight_form other = form_named("int8_16")->form;
    projection all[4];
    for (size_t i = 0; i < DN_COUNT(all); i++) {
        all[i] = (projection){.parts = 3,
                              .rows = 119,
                              .columns = COLUMNS,
                              .input_type = i == 1 ? DN_BF16 : DN_F32,
                              .output_type = DN_F32};
        all[i].norm = (dn_norm){i ? add_vector(DN_WEIGHT_NORM, COLUMNS) : 0, 0.1F};
        for (size_t part = 0; part < 3; part++)
            all[i].linears[part] = add_linear(i == 3 && part == 1 ? other : form->form, rows[part],
                                              COLUMNS, part != 1);
    }
    open_model(COLUMNS, TOKENS);
    const float *x = random_rows(TOKENS, COLUMNS, 3);
    for (size_t i = 0; i < DN_COUNT(all); i++) {
        snprintf(doing, sizeof doing, "projection %zu", i);
        float *wide = check_projection(&all[i], x, TOKENS, tolerance(i > 0));
        for (size_t k = 0; k < TOKENS * all[i].rows; k++)
            wide[k] = bf16_of(wide[k]);
        all[i].output_type = DN_BF16;
        all[i].padding = 1;
        require_same_bits(project(&all[i], x, TOKENS, TOKENS), wide, TOKENS * all[i].rows);
    }
    close_model();
}

/* Each way to round activations, with orders and rotation. */
static void recipes(const named_form *form)
{
    enum { COLUMNS = 200, TOKENS = 3 };
    static const dn_rounding roundings[] = {
        {DN_ROUND_NONE},
        {DN_ROUND_INT8},
        {DN_ROUND_INT8, .asymmetric = true},
        {DN_ROUND_INT8, 0.02F, 3},
        {DN_ROUND_FP8, 0.004F},
        {DN_ROUND_FP8, .most_peak = 2},
        {DN_ROUND_FP8, .group = 128, .power_of_two = true, .least_peak = 1e-4F},
        {DN_ROUND_FP4, .group = 32, .power_of_two = true},
        {DN_ROUND_FP4, .group = 16, .global_scale = 100},
    };
    projection all[DN_COUNT(roundings)];
    for (size_t i = 0; i < DN_COUNT(all); i++) {
        dn_weight_form first = i % 3 == 0 ? with_order(form->form, COLUMNS, i) : form->form;
        first.rounding = roundings[i];
        first.rotated = i % 4 == 0;
        all[i] = add_projection(first, 20, COLUMNS);
        all[i].linears[1] = add_linear(first, 10, COLUMNS, false);
        all[i].linears[2] = add_linear(with_order(form->form, COLUMNS, 0), 10, COLUMNS, false);
        all[i].parts = 3;
        all[i].rows = 40;
    }
    open_model(COLUMNS, TOKENS);
    for (size_t i = 0; i < DN_COUNT(all); i++) {
        snprintf(doing, sizeof doing, "recipe %zu", i);
        check_projection(&all[i], random_rows(TOKENS, COLUMNS, 3), TOKENS, tolerance(1));
    }
    close_model();
}

typedef struct {
    size_t width;
    dn_linear before, after;
    dn_norm norms[2];
    const dn_mlp_block *block;
} small_layer;

/* Adds a product and then an MLP to the stream, and gives a product of its norm. */
static float *run_layer(const small_layer *l, const float *x, size_t count, size_t most)
{
    size_t D = l->width;
    dn_cuda_tokens tokens = tokens_on_card(count, most);
    dn_cuda_input given = {rows_on_card(x, count, most, D, D, DN_BF16), D};
    dn_cuda_rows stream = rows_on_card(x, count, most, D, D, DN_F32),
                 output = rows_on_card(NULL, 0, most, 0, D, DN_F32);
    dn_cuda_input inputs[] = {{stream, D, l->norms[0]}, {stream, D, l->norms[1]}};
    dn_cuda_multiply(products, tokens, &given, &l->before, 1,
                     (dn_cuda_output){stream, true, &inputs[0]});
    dn_cuda_run_mlp(products, tokens, &inputs[0], &l->block->weights, l->block->activation,
                    (dn_cuda_output){stream, true, &inputs[1]});
    dn_cuda_multiply(products, tokens, &inputs[1], &l->after, 1, (dn_cuda_output){output});
    bool fuses = setup.dtype != DN_DTYPE_FLOAT32 && most <= products->tuning.fused_tokens;
    REQUIRE(!inputs[0].prepared != fuses && !inputs[1].prepared != fuses,
            "norms are not fused as they should be");
    return rows_from_card(output, count, most, D);
}

static void expect_layer(const small_layer *l, const float *x, expected *out)
{
    float stream[MOST_COLUMNS], normed[MOST_COLUMNS];
    apply(l->before, x, out);
    for (size_t d = 0; d < l->width; d++)
        stream[d] = (float)(out[d].value += x[d]);
    normalize(l->norms[0], stream, l->width, normed);
    add_mlp_output(&l->block->weights, l->block->activation, normed, 1, out);
    for (size_t d = 0; d < l->width; d++)
        stream[d] = (float)out[d].value;
    normalize(l->norms[1], stream, l->width, normed);
    apply(l->after, normed, out);
}

/* Each activation, with gates that share a launch or not, and norms that are fused or not. */
static void layers(const named_form *form)
{
    enum { TOKENS = 35 };
    for (dn_activation_kind kind = DN_SILU; kind <= DN_CLAMPED_SWIGLU; kind++) {
        size_t D = kind % 2 ? 77 : kind ? 136 : 264, F = kind % 3 ? 72 : 133;
        dn_weight_form gate =
            kind == DN_RELU || kind == DN_GELU ? with_order(form->form, D, 0) : form->form;
        layer.blocks[0] = (dn_model_block){DN_MLP_BLOCK, .mlp = {{kind, 0.7F}}};
        layer.block_count = 1;
        dn_mlp *mlp = &layer.blocks[0].mlp.weights;
        mlp->gate = add_linear(gate, F, D, kind % 2);
        mlp->up = add_linear(form->form, F, D, kind % 2);
        mlp->down = add_linear(form->form, D, F, kind % 2);
        small_layer l = {D, .block = &layer.blocks[0].mlp};
        l.before = add_linear(form->form, D, D, true);
        l.after = add_linear(form->form, D, D, false);
        for (size_t i = 0; i < DN_COUNT(l.norms); i++)
            l.norms[i] = (dn_norm){add_vector(DN_WEIGHT_NORM, D), 0.05F};
        open_model(D, TOKENS);

        snprintf(doing, sizeof doing, "activation %d", kind);
        size_t count = kind == DN_SILU ? TOKENS : 3;
        const float *x = random_rows(count, D, 1), *first = run_layer(&l, x, count, TOKENS);
        for (size_t t = 0; t < count; t++) {
            expected wanted[MOST_COLUMNS] = {0};
            expect_layer(&l, x + t * D, wanted);
            compare(first + t * D, wanted, D, tolerance(3), t);
        }
        require_same_bits(run_layer(&l, x + 2 * D, 1, 8), first + 2 * D, D);
        for (dn_tile_name tile = DN_TILE_64X32; kind == DN_SILU && tile < DN_TILES; tile++)
            if (force_tile(form->packing, (dn_tile_choice){tile, tile % 2, 2}))
                require_same_bits(run_layer(&l, x, 19, 32), first, 19 * D);
        close_model();
    }
}

static void heads(const named_form *form)
{
    enum { HEADS = 3, TOKENS = 10 };
    static const size_t rows[] = {70, 13}, columns[] = {24, 21}, gaps[] = {8, 2};
    dn_weight_id ids[2][HEADS];
    for (size_t i = 0; i < (size_t)2 * HEADS; i++)
        ids[i % 2][i / 2] =
            add_weight(DN_WEIGHT_LATENT_UP, form->form, rows[i % 2], columns[i % 2]);
    layer.blocks[0] = (dn_model_block){DN_LATENT_BLOCK,
                                       .latent = {HEADS, .key_up_N = ids[0], .value_up_N = ids[1]}};
    layer.block_count = 1;
    open_model(64, TOKENS + 2);
    for (size_t i = 0; i < 4; i++) {
        size_t R = rows[i % 2], step = columns[i % 2] + gaps[i % 2], width = HEADS * step;
        const float *x = random_rows(TOKENS, width, 1);
        dn_cuda_rows input =
            rows_on_card(x, TOKENS, TOKENS + 2, width, width, i < 2 ? DN_BF16 : DN_F32);
        dn_cuda_rows output = rows_on_card(NULL, 0, TOKENS + 2, 0, HEADS * (R + 1), DN_F32);
        dn_cuda_multiply_heads(products, tokens_on_card(TOKENS, TOKENS + 2), input, step,
                               ids[i % 2], HEADS, output, R + 1);
        const float *found = rows_from_card(output, TOKENS, TOKENS + 2, output.stride);
        for (size_t at = 0; at < (size_t)TOKENS * HEADS; at++) {
            expected wanted[MOST_COLUMNS] = {0};
            apply((dn_linear){ids[i % 2][at % HEADS]}, x + at * step, wanted);
            wanted[R] = (expected){UNTOUCHED};
            compare(found + at * (R + 1), wanted, R + 1, EXACT, at / HEADS);
        }
    }
    close_model();
}

static void expect_row(const dn_weight_source *source, size_t row, expected *out)
{
    float x[MOST_COLUMNS];
    const dn_weight_form *form = &source->form;
    double peak = 0;
    for (size_t k = 0; k < form->columns; k++)
        peak = fmax(peak, fabsf(x[k] = (float)source->weight_RC[row * form->columns + k]));
    if (form->rotated)
        dn_rotate(x, form->columns);
    for (size_t k = 0; k < form->columns; k++)
        if (!form->order || form->order[k] < source->inputs)
            out[form->order ? form->order[k] : k] = (expected){x[k], peak};
}

/* Of a tied matrix, and of one that is only read. Then the head takes picked rows of them. */
static void embeddings(const named_form *form)
{
    enum { ROWS = 40, WIDTH = 301, FIRST_ID = 5 };
    static const int32_t ids[] = {5, 44, -1, 13, 4, 45, 28};
    static const uint32_t pick[] = {6, 1};
    for (size_t turn = 0; turn < 3; turn++) {
        dn_weight_form own = turn == 1 ? with_order(form->form, WIDTH, 3) : form->form;
        own.rotated = turn == 1;
        bool is_tied = turn < 2;
        model.embedding =
            add_weight(is_tied ? DN_WEIGHT_HEAD : DN_WEIGHT_EMBEDDING, own, ROWS, WIDTH);
        model.head = is_tied ? model.embedding : add_weight(DN_WEIGHT_HEAD, own, ROWS, WIDTH);
        dn_norm norm = {add_vector(DN_WEIGHT_NORM, WIDTH), 1e-3F};
        open_model(WIDTH, 8);
        dn_cuda_rows stream = rows_on_card(NULL, 0, 8, 0, WIDTH + 1, DN_F32);
        dn_cuda_embed(products, tokens_on_card(DN_COUNT(ids), 8), model.embedding,
                      upload(ids, sizeof ids), FIRST_ID, 1, stream);
        const float *found = rows_from_card(stream, DN_COUNT(ids), 8, WIDTH);
        expected wanted[WIDTH] = {0};
        for (size_t t = 0; t < DN_COUNT(ids); t++) {
            for (size_t k = 0; k < WIDTH; k++)
                wanted[k] = (expected){ids[t] < 0 ? UNTOUCHED : 0};
            if (ids[t] >= FIRST_ID && ids[t] < FIRST_ID + ROWS)
                expect_row(weights[model.embedding].source, (size_t)(ids[t] - FIRST_ID), wanted);
            compare(found + t * WIDTH, wanted, WIDTH, EXACT, t);
        }

        dn_cuda_tokens picked = tokens_on_card(DN_COUNT(pick), 8);
        dn_cuda_input input = {stream, WIDTH, norm, upload(pick, sizeof pick)};
        dn_cuda_rows logits = rows_on_card(NULL, 0, 8, 0, ROWS, DN_F32),
                     normed = rows_on_card(NULL, 0, 8, 0, WIDTH, DN_F32);
        dn_cuda_multiply(products, picked, &input, &(dn_linear){model.head}, 1,
                         (dn_cuda_output){logits});
        dn_cuda_normalize(products, picked, &input, normed);
        for (size_t t = 0; t < DN_COUNT(pick); t++) {
            float x[WIDTH];
            normalize(norm, found + (size_t)pick[t] * WIDTH, WIDTH, x);
            for (size_t k = 0; k < WIDTH; k++)
                wanted[k] = (expected){x[k], fabsf(x[k])};
            compare(rows_from_card(normed, DN_COUNT(pick), 8, WIDTH) + t * WIDTH, wanted, WIDTH,
                    EXACT, t);
            apply((dn_linear){model.head}, x, wanted);
            compare(rows_from_card(logits, DN_COUNT(pick), 8, ROWS) + t * ROWS, wanted, ROWS,
                    tolerance(1), t);
        }
        close_model();
    }
}

int main(int count, char **arguments)
{
    static const named_case cases[] = {
        {"sizes", sizes},   {"tiles", tiles}, {"parts", parts},          {"recipes", recipes},
        {"layers", layers}, {"heads", heads}, {"embeddings", embeddings}};
    return run_case(cases, DN_COUNT(cases), count, arguments);
}
