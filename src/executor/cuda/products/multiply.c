/* Launches products, and before them what their inputs need. */
#include "executor/cuda/products/state.h"

#include <assert.h>
#include <stdio.h>

enum { WARP = 32 };

static const dn_cuda_matrix *matrix_at(const dn_cuda_products *products, const dn_linear_set *set,
                                       size_t member, size_t part)
{
    return &products->weights.table[set->linears[member * set->member_step + part].matrix];
}

static dn_linear_set parts_of(dn_linear_set set, size_t first, size_t count)
{
    set.linears += first;
    set.on_card = set.on_card ? set.on_card + first : NULL;
    set.parts = count;
    return set;
}

unsigned dn_cuda_packings(const dn_cuda_products *products, const dn_linear_set *set)
{
    unsigned packings = 0;
    for (size_t member = 0; member < set->members; member++)
        for (size_t part = 0; part < set->parts; part++)
            packings |= 1U << matrix_at(products, set, member, part)->packing;
    return packings;
}

bool dn_cuda_gate_fuses(const dn_cuda_products *products, const dn_linear_set *set)
{
    bool fuses = true;
    for (size_t member = 0; member < set->members; member++)
        fuses &= dn_cuda_matrices_agree(matrix_at(products, set, member, 0),
                                        matrix_at(products, set, member, 1));
    return fuses;
}

static dn_matrix_set matrices_of(const dn_cuda_products *products, const dn_linear_set *set)
{
    dn_matrix_set matrices = {.table = products->weights.card_table,
                              .members = set->on_card,
                              .member_step = (uint32_t)set->member_step,
                              .tiles = set->tiles};
    memcpy(matrices.parts, set->linears, set->parts * sizeof *set->linears);
    return matrices;
}

dn_cuda_grid dn_cuda_row_grid(size_t tokens, size_t columns, size_t values, size_t shared_bytes)
{
    size_t threads = dn_round_up(dn_divide_up(dn_max(columns, 1), values), WARP);
    return (dn_cuda_grid){{tokens}, dn_min(threads, DN_ROW_THREADS), shared_bytes, true};
}

static dn_deferred_norm deferred_norm(const dn_cuda_products *products, const dn_cuda_input *input)
{
    return (dn_deferred_norm){
        dn_cuda_vector(products, input->norm.weight), products->scratch[DN_SCRATCH_DEFERRED],
        (uint32_t)dn_round_up(input->columns, 8), products->scratch[DN_SCRATCH_SQUARES]};
}

static bool may_defer(const dn_cuda_products *products, const dn_cuda_input *input)
{
    return products->operand_type == DN_BF16 && input->norm.weight && input->rows.type == DN_F32 &&
           input->columns == products->width;
}

dn_deferred_norm dn_cuda_next_norm(const dn_cuda_products *products, dn_cuda_output output,
                                   size_t square_sums)
{
    if (!output.next || output.next->pick || !may_defer(products, output.next))
        return (dn_deferred_norm){0};
    assert(output.next->rows.at == output.rows.at);
    output.next->prepared = square_sums;
    return deferred_norm(products, output.next);
}

static void read_deferred(dn_cuda_products *products, dn_cuda_input *input,
                          dn_product_arguments *product)
{
    dn_defer_arguments defer = {product->tokens, input->rows, (uint32_t)input->columns, input->pick,
                                deferred_norm(products, input)};
    if (!input->prepared) {
        size_t shared_bytes = dn_square_sums(defer.columns) * sizeof(float);
        DN_CUDA_RUN(products, "dn_defer_norm",
                    dn_cuda_row_grid(product->tokens.most, input->columns, 4, shared_bytes), defer);
        input->prepared = 1;
    }
    product->input = (dn_cuda_rows){defer.norm.rows, defer.norm.stride, DN_BF16};
    product->squares = defer.norm.squares;
    product->square_sums = (uint32_t)input->prepared;
    product->norm_columns = (float)input->columns;
    product->epsilon = input->norm.epsilon;
}

static dn_feed_arguments feed_of(const dn_cuda_products *products, dn_cuda_tokens tokens,
                                 const dn_cuda_input *input)
{
    return (dn_feed_arguments){.tokens = tokens,
                               .input = input->rows,
                               .columns = (uint32_t)input->columns,
                               .pick = input->pick,
                               .norm_weight = dn_cuda_vector(products, input->norm.weight),
                               .epsilon = input->norm.epsilon};
}

static dn_cuda_grid feed_grid(size_t tokens, size_t columns, size_t groups)
{
    return dn_cuda_row_grid(tokens, columns, 4,
                            (DN_ROW_THREADS / WARP + 2 * groups) * sizeof(float));
}

/* What the members of a set want of their input. */
typedef struct {
    bool has_recipe;
    bool is_for_adapters;   /* which take it as it is given */
    size_t columns, groups; /* the most */
} input_needs;

static input_needs needs_of(const dn_cuda_products *products, const dn_linear_set *set,
                            size_t given_columns)
{
    input_needs needs = {0};
    for (size_t member = 0; member < set->members; member++) {
        const dn_cuda_matrix *matrix = matrix_at(products, set, member, 0);
        size_t group = matrix->recipe.rounding.group;
        needs.has_recipe |= dn_cuda_has_recipe(matrix);
        needs.columns = dn_max(needs.columns, matrix->columns);
        needs.groups = dn_max(needs.groups, group ? dn_divide_up(given_columns, group) : 1);
    }
    return needs;
}

static void read_fed(dn_cuda_products *products, const dn_product_source *source,
                     const dn_linear_set *set, input_needs needs, dn_float_type type,
                     dn_product_arguments *product)
{
    size_t step = dn_round_up(needs.columns, 8), heads = set->tiles ? 1 : set->members;
    dn_feed_arguments feed = feed_of(products, product->tokens, &source->given);
    feed.output = (dn_cuda_rows){products->scratch[DN_SCRATCH_FED], step * heads, type};
    feed.input_step = (uint32_t)set->input_step;
    feed.output_step = set->tiles ? 0 : (uint32_t)step;
    feed.pads = true;
    if (!needs.is_for_adapters)
        feed.matrices = product->matrices;
    dn_cuda_grid grid = feed_grid(product->tokens.most, needs.columns, needs.groups);
    grid.blocks[1] = heads;
    if (set->tiles && (needs.has_recipe || source->is_sorted)) {
        feed.pick = product->pick;
        product->pick = NULL;
        grid.blocks[0] = set->tile_count;
        grid.blocks[1] = set->tile_tokens;
    } else {
        feed.matrices.tiles = NULL;
    }
    DN_CUDA_RUN(products, "dn_feed", grid, feed);
    product->input = feed.output;
    product->input_step = feed.output_step;
}

static bool is_readable(const dn_product_source *source, size_t step, dn_float_type type)
{
    const dn_cuda_input *input = &source->given;
    return !input->norm.weight && !input->pick && input->rows.type == type &&
           (uintptr_t)input->rows.at % 16 == 0 && (input->rows.stride | step) % 8 == 0 &&
           (source->is_padded || input->columns % 8 == 0);
}

/* Which way is taken depends on the forms alone, never on the tokens. */
static void prepare_input(dn_cuda_products *products, dn_product_source *source,
                          const dn_linear_set *set, input_needs needs, dn_float_type type,
                          dn_product_arguments *product)
{
    if (set->tiles && !source->is_sorted)
        product->pick = products->scratch[DN_SCRATCH_SORTED_TOKENS];
    if (!needs.has_recipe && type == DN_BF16 && may_defer(products, &source->given)) {
        read_deferred(products, &source->given, product);
    } else if (!needs.has_recipe && is_readable(source, set->input_step, type)) {
        product->input = source->given.rows;
        product->input_step = (uint32_t)set->input_step;
    } else {
        read_fed(products, source, set, needs, type, product);
    }
}

/* With the first half of the adapters' products. */
static void prepare(dn_cuda_products *products, dn_product_source *source, const dn_linear_set *set,
                    dn_float_type type, dn_product_arguments *product)
{
    size_t columns = source->given.columns;
    input_needs needs = needs_of(products, set, columns);
    if (product->changes.slot_T && needs.has_recipe) {
        dn_product_arguments given = *product;
        prepare_input(products, source, set,
                      (input_needs){.is_for_adapters = true, .columns = columns}, type, &given);
        dn_cuda_narrow(products, &given, columns);
    }
    prepare_input(products, source, set, needs, type, product);
    if (product->changes.slot_T && !needs.has_recipe)
        dn_cuda_narrow(products, product, columns);
}

static dn_product_shape shape_of(const dn_cuda_products *products, const dn_linear_set *set,
                                 dn_packing packing, size_t tokens)
{
    dn_product_shape shape = {packing,

                              .tokens = set->tiles ? set->tokens_each : tokens,
                              .members = set->tiles ? set->busy : set->members, .segments = 1,
                              .tile_tokens = set->tile_tokens};
    for (size_t part = 0; part < set->parts; part++)
        shape.rows += matrix_at(products, set, 0, part)->rows;
    for (size_t member = 0; member < set->members; member++)
        if (matrix_at(products, set, member, 0)->packing == packing)
            shape.columns = dn_max(shape.columns, matrix_at(products, set, member, 0)->columns);
    /* Heads are many and shallow. */
    if (set->tiles || !set->on_card)
        shape.segments = dn_segments_for(
            &products->tuning, packing, shape.rows * (set->tiles ? set->chosen : 1), shape.columns);
    return shape;
}

/* Returns the tiles of rows. */
static size_t deal_rows(const dn_cuda_products *products, const dn_linear_set *set,
                        size_t tile_rows, dn_product_arguments *product)
{
    bool is_gated = product->end == DN_END_GATE;
    size_t tiles = 0, column = 0;
    for (size_t part = 0; part < DN_MOST_PARTS; part++) {
        bool exists = part < (is_gated ? 1 : set->parts);
        size_t rows = exists ? matrix_at(products, set, 0, part)->rows : 0;
        product->part_rows[part] = (uint32_t)rows;
        product->part_tile[part] = exists ? (uint32_t)tiles : UINT32_MAX;
        product->part_column[part] = (uint32_t)column;
        tiles += dn_divide_up(rows, is_gated ? tile_rows / 2 : tile_rows);
        column += rows;
    }
    return tiles;
}

static void launch_packing(dn_cuda_products *products, const dn_linear_set *set, dn_packing packing,
                           dn_product_arguments product)
{
    dn_product_shape shape = shape_of(products, set, packing, product.tokens.most);
    dn_tile_choice choice =
        dn_choose_tile(&products->tuning, dn_cuda_device_of(products->cuda), &shape);
    const dn_tile_shape *tile = &dn_tile_shapes[choice.tile];
    size_t row_tiles = deal_rows(products, set, tile->rows, &product);
    size_t token_tiles = set->tiles ? set->tile_count : dn_divide_up(shape.tokens, tile->tokens);
    size_t split = choice.splits ? shape.segments : 1, at_once = DN_MOST_GRID_DEPTH;
    if (shape.segments > 1)
        at_once =
            dn_min(at_once, products->scratch_bytes[DN_SCRATCH_PARTIALS] /
                                (row_tiles * split * tile->rows * tile->tokens * sizeof(float)));
    assert(at_once);
    product.segments = (uint32_t)shape.segments;
    product.splits = choice.splits;
    product.stages = (uint32_t)choice.stages;
    product.ahead = (uint32_t)choice.ahead;

    char name[48] = "dn_product_plain";
    if (packing != DN_PACKED_PLAIN)
        snprintf(name, sizeof name, "dn_product_%s_%s", dn_packing_names[packing],
                 dn_tile_names[choice.tile]);
    dn_cuda_grid grid = {.threads = tile->threads,
                         .shared_bytes = dn_tile_shared_bytes(packing, choice.tile, choice.stages),
                         .overlaps = true};
    /* Tiles that share weights run side by side, and the experts' empty ones last. */
    size_t token_axis = set->tiles ? 2 : 0, row_axis = (token_axis + 1) % 3;
    grid.blocks[row_axis] = row_tiles;
    grid.blocks[row_axis + 1] = set->tiles ? split : split * set->members;
    for (size_t first = 0; first < token_tiles; first += at_once) {
        product.first_tile = (uint32_t)first;
        grid.blocks[token_axis] = dn_min(at_once, token_tiles - first);
        DN_CUDA_RUN(products, name, grid, product);
    }
}

/* The parts of each member agree. `end` has the tokens, and says what becomes of the sums. */
static void launch(dn_cuda_products *products, dn_product_source *source, dn_linear_set set,
                   dn_product_arguments end)
{
    if (!end.tokens.most || !matrix_at(products, &set, 0, 0)->rows)
        return;
    end.matrices = matrices_of(products, &set);
    end.is_bounded = matrix_at(products, &set, 0, 0)->recipe.is_bounded;
    end.changes = dn_cuda_changes_of(products, &set);
    end.tiles_are_ready = set.tiles_are_ready;
    end.output_step = (uint32_t)set.output_step;
    if (source->is_shared_out) {
        end.shares = products->scratch[DN_SCRATCH_CHOICE_WEIGHTS];
        end.share_pick = products->scratch[DN_SCRATCH_SORTED_PAIRS];
    }
    end.partials = products->scratch[DN_SCRATCH_PARTIALS];
    end.counters = products->scratch[DN_SCRATCH_COUNTERS];
    unsigned packings = dn_cuda_packings(products, &set);
    for (dn_packing packing = 0; packing <= DN_PACKED_PLAIN; packing++)
        if (packings >> packing & 1) {
            dn_product_arguments product = end;
            prepare(products, source, &set, packing == DN_PACKED_PLAIN ? DN_F32 : DN_BF16,
                    &product);
            launch_packing(products, &set, packing, product);
        }
}

static dn_product_arguments end_in(dn_cuda_tokens tokens, dn_cuda_output output)
{
    return (dn_product_arguments){.tokens = tokens,
                                  .scale = output.scale,
                                  .end = output.add ? DN_END_ADD : DN_END_STORE,
                                  .output = output.rows};
}

/* A wide tile would add up too many sums of squares, so many tokens get a launch for their norm. */
static void launch_last(dn_cuda_products *products, dn_cuda_tokens tokens,
                        dn_product_source *source, dn_linear_set set, dn_cuda_output output)
{
    dn_product_arguments end = end_in(tokens, output);
    uint32_t rows = matrix_at(products, &set, 0, 0)->rows;
    if (tokens.most <= products->tuning.fused_tokens && rows == products->width &&
        !source->given.norm.weight)
        end.next = dn_cuda_next_norm(products, output, dn_square_sums(rows));
    launch(products, source, set, end);
}

void dn_cuda_multiply(dn_cuda_products *products, dn_cuda_tokens tokens, const dn_cuda_input *input,
                      const dn_linear *linears, size_t count, dn_cuda_output output)
{
    assert(count <= DN_MOST_PARTS);
    dn_product_source source = {*input};
    dn_linear_set all = {linears, count, .members = 1};
    if (count == 1) {
        launch_last(products, tokens, &source, all, output);
        return;
    }
    for (size_t first = 0, end = 0; first < count; first = end) {
        const dn_cuda_matrix *leader = matrix_at(products, &all, 0, first);
        size_t columns = 0;
        for (; end < count && dn_cuda_matrices_agree(leader, matrix_at(products, &all, 0, end));
             end++)
            columns += matrix_at(products, &all, 0, end)->rows;
        launch(products, &source, parts_of(all, first, end - first), end_in(tokens, output));
        output.rows.at = (char *)output.rows.at + columns * dn_float_bytes(output.rows.type);
    }
}

static dn_cuda_input hidden_rows(const dn_cuda_products *products, size_t columns)
{
    return (dn_cuda_input){
        {products->scratch[DN_SCRATCH_HIDDEN], dn_round_up(columns, 8), products->operand_type},
        columns};
}

void dn_cuda_run_mlps(dn_cuda_products *products, dn_cuda_tokens tokens, dn_product_source *source,
                      dn_linear_set set, dn_activation activation, dn_cuda_output output)
{
    dn_product_source hidden = {hidden_rows(products, matrix_at(products, &set, 0, 1)->rows),
                                .is_sorted = set.tiles != NULL, .is_padded = true};
    dn_product_arguments end = {.tokens = tokens,
                                .end = DN_END_GATE,
                                .activation = activation,
                                .output = hidden.given.rows};
    if (!set.linears[0].matrix) {
        end.end = DN_END_ACTIVATE;
        launch(products, source, parts_of(set, 1, 1), end);
    } else if (dn_cuda_gate_fuses(products, &set)) {
        launch(products, source, parts_of(set, 0, 2), end);
    } else {
        end.end = DN_END_STORED_GATE;
        end.stored = (dn_cuda_rows){products->scratch[DN_SCRATCH_GATES], end.output.stride, DN_F32};
        launch(products, source, parts_of(set, 0, 1), end_in(tokens, (dn_cuda_output){end.stored}));
        launch(products, source, parts_of(set, 1, 1), end);
    }
    set.tiles_are_ready = true;
    launch_last(products, tokens, &hidden, parts_of(set, 2, 1), output);
}

void dn_cuda_run_mlp(dn_cuda_products *products, dn_cuda_tokens tokens, const dn_cuda_input *input,
                     const dn_mlp *mlp, dn_activation activation, dn_cuda_output output)
{
    dn_product_source source = {*input};
    const dn_linear linears[] = {mlp->gate, mlp->up, mlp->down};
    dn_cuda_run_mlps(products, tokens, &source,
                     (dn_linear_set){linears, DN_MLP_LINEARS, .members = 1}, activation, output);
}

void dn_cuda_run_gated(dn_cuda_products *products, dn_cuda_tokens tokens,
                       const dn_cuda_input *input, dn_linear gate, dn_activation activation,
                       dn_cuda_rows up, dn_linear down, dn_cuda_output output)
{
    dn_product_source source = {*input};
    dn_cuda_input hidden = hidden_rows(products, products->weights.table[gate.matrix].rows);
    launch(products, &source, (dn_linear_set){&gate, 1, .members = 1},
           (dn_product_arguments){.tokens = tokens,
                                  .end = DN_END_STORED_UP,
                                  .activation = activation,
                                  .output = hidden.rows,
                                  .stored = up});
    dn_cuda_multiply(products, tokens, &hidden, &down, 1, output);
}

void dn_cuda_multiply_heads(dn_cuda_products *products, dn_cuda_tokens tokens, dn_cuda_rows input,
                            size_t input_step, const dn_weight_id *matrix_N, size_t heads,
                            dn_cuda_rows output, size_t output_step)
{
    if (!heads)
        return;
    dn_linear_set set = dn_cuda_members(products, matrix_N, heads, 1);
    set.input_step = input_step;
    set.output_step = output_step;
    dn_product_source source = {{input, matrix_at(products, &set, 0, 0)->columns}};
    launch(products, &source, set, end_in(tokens, (dn_cuda_output){output}));
}

void dn_cuda_normalize(dn_cuda_products *products, dn_cuda_tokens tokens,
                       const dn_cuda_input *input, dn_cuda_rows output)
{
    dn_feed_arguments feed = feed_of(products, tokens, input);
    feed.output = output;
    DN_CUDA_RUN(products, "dn_feed", feed_grid(tokens.most, input->columns, 0), feed);
}
