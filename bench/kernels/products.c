#include "products.h"

#include "executor/cpu/products/float_slabs.h"
#include "executor/cpu/products/product.h"
#include "quant/source.h"

#include <stdio.h>
#include <stdlib.h>

enum { MOST_CACHED_TOKENS = 16, CACHED_ROWS = 128, CHECKED_ROWS = 8 };

static void require(dunlin_status status, const dunlin_error *error)
{
    if (status == DUNLIN_OK)
        return;
    fprintf(stderr, "bench_kernels: %s\n", error->message);
    exit(EXIT_FAILURE);
}

static void pack_rows(void *context, size_t thread, size_t part, const dn_weight_rows *rows)
{
    (void)thread, (void)part;
    dn_matrix_pack(context, rows);
}

dn_matrix bench_make_converted(const bench *self, const void *recipe, size_t rows, size_t columns)
{
    dn_weight_source source = {
        .site = {"weight", .rows = rows, .columns = columns},
        .cut = {.rows = rows, .row_step = 1, .run = rows, .columns = {0, columns}},
        .type = DN_BF16};
    dn_weight_part part;
    dunlin_error error;
    require(
        dn_weight_open(&source, (dn_range){0, rows}, (dn_range){0, columns}, recipe, &part, &error),
        &error);
    dn_matrix matrix =
        dn_matrix_coded(part.form.coding, rows, columns, self->compute.kernels.panel_rows);
    matrix.rotated = part.form.rotated;
    dn_matrix_choose_input(&matrix, &self->compute.kernels, DN_INPUT_BYTES);
    matrix.panels = bench_allocate(dn_matrix_bytes(&matrix));
    require(dn_weights_read(&part, 1, self->compute.pool, pack_rows, &matrix, &error), &error);
    dn_weight_close(&part);
    return matrix;
}

typedef struct {
    const bench *self;
    const bench_format *format;
    dn_matrix matrix; /* whose copies fill the region */
    size_t copies, copy_bytes;
    size_t next_copy; /* the one that has been out of use for longest */
    dn_multiplier multiplier;
    dn_operand input;
    char *fed;
    float *out_TR, *row_C;
} trial;

static void multiply(void *context, size_t turn)
{
    (void)turn;
    trial *work = context;
    dn_matrix copy = work->matrix;
    copy.panels = work->self->region + work->next_copy++ % work->copies * work->copy_bytes;
    dn_product product =
        dn_product_to_rows((dn_packed_linear){&copy}, work->input, work->out_TR, copy.rows);
    dn_multiply_all(&work->multiplier, &product, 1);
}

static float input_at(size_t token, size_t column)
{
    return dn_from_bf16(dn_to_bf16(bench_random(~(token << 32 | column))));
}

static void feed(trial *work, size_t first, size_t tokens)
{
    const dn_kernels *kernels = &work->self->compute.kernels;
    size_t C = work->matrix.columns;
    bool as_it_is = !dn_input_is_derived(&work->matrix, DN_FEED_BF16);
    work->input = dn_operand_make(kernels, work->fed, tokens, C,
                                  work->matrix.takes_bf16 && as_it_is ? DN_FEED_BF16 : DN_FEED_F32);
    for (size_t t = 0; t < tokens; t++) {
        for (size_t k = 0; k < C; k++)
            work->row_C[k] = input_at(first + t, k);
        dn_operand_write(kernels, &work->input, t, 0, work->row_C, C);
    }
}

static bool is_right(const trial *work, size_t token, size_t row)
{
    double exact = 0, squares = 0;
    dn_matrix_read_row(&work->matrix, row, work->row_C);
    for (size_t k = 0; k < work->matrix.columns; k++) {
        double term = (double)work->row_C[k] * input_at(token, k);
        exact += term;
        squares += term * term;
    }
    return fabs(work->out_TR[token * work->matrix.rows + row] - exact) <=
           work->format->tolerance * sqrt(squares);
}

/* Leaves the tokens fed. */
static const char *check(trial *work, size_t tokens)
{
    size_t R = work->matrix.rows;
    feed(work, tokens - 1, 1);
    multiply(work, 0);
    float *alone_R = memcpy(work->out_TR + tokens * R, work->out_TR, R * sizeof(float));
    feed(work, 0, tokens);
    multiply(work, 0);
    for (size_t i = 0; i < CHECKED_ROWS; i++)
        if (!is_right(work, dn_mix(i) % tokens, dn_mix(~i) % R))
            return "WRONG SUM";
    return memcmp(alone_R - R, (char *)alone_R, R * sizeof(float)) != 0
               ? "OTHER BITS THAN A LONE TOKEN'S"
               : NULL;
}

static void lay_out(trial *work, size_t tokens, dn_arena *arena)
{
    size_t C = work->matrix.columns;
    dn_multiplier_lay_out(&work->multiplier, &work->self->compute, tokens, C, arena);
    work->fed = dn_arena_take(arena, tokens, dn_operand_row_bytes(C));
    work->out_TR = dn_arena_take(arena, (tokens + 1) * work->matrix.rows, sizeof(float));
    work->row_C = dn_arena_take(arena, C, sizeof(float));
}

static void prepare(trial *work, bool from_memory)
{
    const bench *self = work->self;
    const bench_format *format = work->format;
    size_t rows = from_memory ? self->rows : CACHED_ROWS * self->compute.threads;
    size_t columns = from_memory ? self->columns : self->compute.l2_bytes / 8 / CACHED_ROWS;
    work->matrix = format->make(self, format->recipe, rows, columns);
    work->matrix.takes_bf16 = dn_can_take_bf16(&self->compute.kernels, &work->matrix);
    size_t bytes = dn_matrix_bytes(&work->matrix);
    work->copy_bytes = dn_round_up(bytes, 64);
    work->copies = from_memory ? self->region_bytes / work->copy_bytes : 1;
    for (size_t i = 0; i < work->copies; i++)
        memcpy(self->region + i * work->copy_bytes, work->matrix.panels, bytes);
}

static void run_place(bench *self, const bench_format *format, bool from_memory)
{
    trial work = {self, format};
    for (const size_t *tokens = self->token_counts; *tokens; tokens++) {
        char name[64];
        snprintf(name, sizeof name, "%s/%s/%zu", format->name, from_memory ? "memory" : "l2",
                 *tokens);
        if (!bench_wants(self, name) || (!from_memory && *tokens > MOST_CACHED_TOKENS))
            continue;
        if (!work.copies)
            prepare(&work, from_memory);
        dn_arena arena = {0};
        dunlin_error error;
        lay_out(&work, *tokens, &arena);
        require(dn_arena_commit(&arena, "products", &error), &error);
        lay_out(&work, *tokens, &arena);
        double weights = (double)(work.matrix.rows * work.matrix.columns);
        bench_time(self, &(bench_row){name, multiply, &work, (double)dn_matrix_bytes(&work.matrix),
                                      2 * weights * (double)*tokens, format->arithmetic,
                                      from_memory, check(&work, *tokens)});
        dn_arena_free(&arena);
    }
    free(work.matrix.panels);
}

void bench_products(bench *self, const bench_format *format)
{
    run_place(self, format, true);
    run_place(self, format, false);
}
