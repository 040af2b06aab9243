/* dunlin_sweep [--toy]
 * Times the CUDA products of Llama-3.1-8B's shape with each choice of tile, and Qwen3-30B-A3B's
 * experts with each width, beside the card's measured limits. Prints Markdown, with the best
 * choices as a file for DUNLIN_CUDA_TILES. Exits with 1 if a choice or the batch changes a bit. */
#include "executor/cuda/products/state.h"
#include "families/dummy_model.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct {
    size_t width, hidden, heads, kv_heads;
    size_t layers; /* so many that a product's weights in all of them exceed L2 */
    size_t experts, chosen;
} model_shape;

typedef struct {
    model_shape dense, sparse;
    size_t tokens[7]; /* rising, until a 0 */
    size_t most_tokens, replays;
    size_t stages[7];
} sweep_sizes;

static const sweep_sizes CARD = {
    {4096, 14336, 32, 8, 8}, {2048, 768, 16, 4, 3, 128, 8}, {1, 8, 32, 64, 256, 2048}, 2048, 3,
    {2, 3, 4, 6, 8, 12}};
static const sweep_sizes TOY = {
    {128, 128, 2, 1, 1}, {128, 128, 2, 1, 1, 4, 2}, {1, 33}, 33, 1, {2}};

typedef struct {
    const char *name;
    dn_quantize_to quantize;
    bool is_sparse;
    const char *config; /* its quantization_config */
} format;

static const format FORMATS[] = {
    {"bf16"},
    {"fp8", DN_TO_FP8},
    {"int8", DN_TO_INT8},
    {"int4", DN_TO_INT4},
    {"awq", .config = "{\"quant_method\": \"awq\", \"bits\": 4, \"group_size\": 128}"},
    {"nvfp4",
     .config =
         "{\"quant_method\": \"modelopt\", \"quant_algo\": \"NVFP4\", \"ignore\": [\"lm_head\"]}"},
    {"bf16", .is_sparse = true},
    {"fp8", DN_TO_FP8, .is_sparse = true},
};

typedef enum { QKV, OUTPUT, GATE_UP, DOWN, EXPERTS } product_kind;
static const char *const PRODUCT_NAMES[] = {"q, k, v", "output", "gate, up", "down", "experts"};

typedef struct {
    const sweep_sizes *sizes;
    dn_cuda_context *cuda;
    dn_cuda_event *start, *end;
    dn_device_limits limits;
    const dn_model *model;
    dn_cuda_products *products;
    const char *format;
    dn_cuda_rows operand, stream, output;
    uint8_t *row; /* pinned */
    dn_buffer rules;
} sweep;

/* One product at one count of tokens. */
typedef struct {
    product_kind kind;
    size_t tokens, row_bytes;
    uint64_t *first_row, last_row; /* digests; 0 until known. The first serves all counts */
} trial;

static dunlin_error error;

static const dn_model_block *block_of(const dn_layer *layer, dn_block_kind kind)
{
    const dn_model_block *block = layer->blocks;
    while (block->kind != kind)
        block++;
    return block;
}

static size_t linears_of(const dn_layer *layer, product_kind kind, dn_linear *linears)
{
    if (kind <= OUTPUT) {
        const dn_attention_block *heads = &block_of(layer, DN_ATTENTION_BLOCK)->attention;
        linears[0] = kind == QKV ? heads->query : heads->output;
        linears[1] = heads->key;
        linears[2] = heads->value;
        return kind == QKV ? 3 : 1;
    }
    const dn_mlp *mlp = &block_of(layer, DN_MLP_BLOCK)->mlp.weights;
    linears[0] = kind == GATE_UP ? mlp->gate : mlp->down;
    linears[1] = mlp->up;
    return kind == GATE_UP ? 2 : 1;
}

static dn_cuda_rows output_of(const sweep *s, const trial *t)
{
    dn_float_type type = t->kind == GATE_UP ? DN_BF16 : DN_F32;
    return (dn_cuda_rows){s->output.at, t->row_bytes / dn_float_bytes(type), type};
}

static void enqueue(const sweep *s, const trial *t, const dn_layer *layer)
{
    dn_cuda_tokens tokens = {t->tokens};
    dn_cuda_output output = {output_of(s, t)};
    if (t->kind == EXPERTS) {
        dn_cuda_input input = {s->stream, s->model->width, s->model->final_norm};
        dn_cuda_run_experts(s->products, tokens, &input,
                            &block_of(layer, DN_EXPERTS_BLOCK)->experts, true, output);
        return;
    }
    dn_linear linears[DN_MOST_PARTS];
    size_t count = linears_of(layer, t->kind, linears);
    dn_cuda_input input = {s->operand, s->model->weights[linears[0].matrix].columns.count};
    dn_cuda_multiply(s->products, tokens, &input, linears, count, output);
}

static dunlin_status check_row(const sweep *s, const trial *t, size_t row, uint64_t *known)
{
    dn_cuda_download(s->cuda, s->row, (char *)s->output.at + row * t->row_bytes, t->row_bytes);
    DN_TRY(dn_cuda_wait(s->cuda, NULL, &error));
    uint64_t digest = 0;
    for (size_t i = 0; i < t->row_bytes; i++)
        digest = dn_mix(digest ^ s->row[i]);
    if (*known && digest != *known)
        return dn_fail(&error, DUNLIN_ERROR_NUMERIC, "the bits of row %zu changed", row);
    *known = digest;
    return DUNLIN_OK;
}

/* Seconds for one layer, in the best replay of a graph of them all. */
static dunlin_status time_trial(const sweep *s, trial *t, double *seconds)
{
    dn_cuda_fill(s->cuda, s->output.at, 0xff, t->tokens * t->row_bytes);
    dn_cuda_begin_capture(s->cuda);
    for (size_t i = 0; i < s->model->layer_count; i++)
        enqueue(s, t, &s->model->layers[i]);
    dn_cuda_graph *graph = dn_cuda_end_capture(s->cuda);
    *seconds = INFINITY;
    for (size_t i = 0; i < s->sizes->replays; i++) {
        dn_cuda_record(s->cuda, s->start);
        dn_cuda_replay(s->cuda, graph);
        dn_cuda_record(s->cuda, s->end);
        DN_TRY(dn_cuda_wait(s->cuda, s->end, &error));
        *seconds = fmin(*seconds,
                        dn_cuda_seconds(s->cuda, s->start, s->end) / (double)s->model->layer_count);
    }
    dn_cuda_free(s->cuda, graph);
    DN_TRY(check_row(s, t, 0, t->first_row));
    return check_row(s, t, t->tokens - 1, &t->last_row);
}

static void print_time(const sweep *s, double seconds, double bytes, double flops)
{
    double floor = fmax(bytes / s->limits.bytes_per_s, flops / s->limits.flops_per_s);
    printf("%.1f (%.0f%%) | ", seconds * 1e6, 100 * floor / seconds);
}

typedef struct {
    char text[64];
} choice_name;

static choice_name name_of(dn_tile_choice choice)
{
    choice_name name;
    snprintf(name.text, sizeof name.text, "%s%s, %zu, %zu", dn_tile_names[choice.tile],
             choice.splits ? " split" : "", choice.stages, choice.ahead);
    return name;
}

typedef struct {
    dn_tile_choice choice;
    double seconds;
} timed_choice;

static dunlin_status try_choice(const sweep *s, trial *t, dn_packing packing, dn_tile_choice choice,
                                timed_choice *best)
{
    dn_cuda_tuning *tuning = &s->products->tuning, given = *tuning;
    dn_tile_rule rule = {packing, .choice = choice};
    double seconds;
    tuning->rules = &rule;
    tuning->rule_count = 1;
    dunlin_status status = time_trial(s, t, &seconds);
    *tuning = given;
    if (status != DUNLIN_OK)
        dn_error_prefix(&error, "tile %s", name_of(choice).text);
    else if (seconds < best->seconds)
        *best = (timed_choice){choice, seconds};
    return status;
}

static dunlin_status try_tile(const sweep *s, trial *t, const dn_product_shape *shape,
                              dn_tile_name tile, timed_choice *best)
{
    const dn_cuda_device *device = dn_cuda_device_of(s->cuda);
    size_t width = dn_tile_shapes[tile].tokens;
    if (width > 4 * dn_max(t->tokens, 8) || 32 * width <= t->tokens)
        return DUNLIN_OK;
    for (int splits = 0; splits <= (shape->segments > 1); splits++)
        for (const size_t *stages = s->sizes->stages;
             *stages && dn_tile_fits(device, shape->packing, tile, *stages); stages++) {
            dn_tile_choice choice = dn_tile_filled(device, shape, tile, splits);
            choice.stages = *stages;
            DN_TRY(try_choice(s, t, shape->packing, choice, best));
            if (choice.ahead) {
                choice.ahead = 0;
                DN_TRY(try_choice(s, t, shape->packing, choice, best));
            }
        }
    return DUNLIN_OK;
}

static dunlin_status sweep_product(sweep *s, trial *t)
{
    dn_linear linears[DN_MOST_PARTS];
    dn_product_shape shape = {.tokens = t->tokens, .members = 1};
    double bytes = 0;
    for (size_t i = linears_of(s->model->layers, t->kind, linears); i--;) {
        const dn_cuda_matrix *matrix = &s->products->weights.table[linears[i].matrix];
        shape.packing = matrix->packing;
        shape.columns = matrix->columns;
        shape.rows += matrix->rows;
        bytes += (double)dn_cuda_stored_bytes(matrix);
    }
    shape.segments =
        dn_segments_for(&s->products->tuning, shape.packing, shape.rows, shape.columns);
    t->row_bytes = shape.rows * dn_float_bytes(output_of(s, t).type);
    double flops = 2 * (double)(shape.rows * shape.columns * t->tokens);

    timed_choice best = {dn_choose_tile(&s->products->tuning, dn_cuda_device_of(s->cuda), &shape)};
    DN_TRY(time_trial(s, t, &best.seconds));
    printf("| %s | %s | %zu | %s | ", s->format, PRODUCT_NAMES[t->kind], t->tokens,
           name_of(best.choice).text);
    print_time(s, best.seconds, bytes, flops);
    for (dn_tile_name tile = 0; tile < DN_TILES; tile++) {
        timed_choice own = {.seconds = INFINITY};
        DN_TRY(try_tile(s, t, &shape, tile, &own));
        if (own.seconds < INFINITY)
            print_time(s, own.seconds, bytes, flops);
        else
            printf("| ");
        best = own.seconds < best.seconds ? own : best;
    }
    printf("%s |\n", name_of(best.choice).text);
    dn_buffer_printf(
        &s->rules,
        "%s\n      {\"packing\": \"%s\", \"rows\": %zu, \"columns\": %zu, \"tokens\": %zu, "
        "\"tile\": \"%s\", \"splits\": %s, \"stages\": %zu, \"ahead\": %zu}",
        s->rules.length ? "," : "", dn_packing_names[shape.packing], shape.rows, shape.columns,
        t->tokens, dn_tile_names[best.choice.tile], best.choice.splits ? "true" : "false",
        best.choice.stages, best.choice.ahead);
    return DUNLIN_OK;
}

/* The whole block. Its floor counts the experts that even choices would reach. */
static dunlin_status sweep_experts(sweep *s, trial *t)
{
    static const size_t widths[] = {0, 8, 32, 64, 128};
    const dn_experts_block *block = &block_of(s->model->layers, DN_EXPERTS_BLOCK)->experts;
    const dn_cuda_matrix *up = &s->products->weights.table[block->experts_E->up.matrix];
    double E = (double)block->routing.experts, X = (double)block->routing.chosen,
           T = (double)t->tokens;
    double bytes = E * (1 - pow(1 - X / E, T)) * DN_MLP_LINEARS * (double)dn_cuda_stored_bytes(up);
    t->row_bytes = s->model->width * sizeof(float);
    printf("| %s | %zu | ", s->format, t->tokens);
    for (size_t i = 0; i < DN_COUNT(widths); i++) {
        double seconds;
        s->products->tuning.expert_tile_tokens = widths[i];
        DN_TRY(time_trial(s, t, &seconds));
        print_time(s, seconds, bytes, 2 * T * X * DN_MLP_LINEARS * up->rows * up->columns);
    }
    printf("\n");
    return DUNLIN_OK;
}

static dunlin_status sweep_model(sweep *s, bool is_sparse)
{
    for (product_kind kind = is_sparse ? EXPERTS : QKV; kind <= (is_sparse ? EXPERTS : DOWN);
         kind++) {
        uint64_t first_row = 0;
        for (const size_t *tokens = s->sizes->tokens; *tokens; tokens++) {
            trial t = {kind, *tokens, .first_row = &first_row};
            dunlin_status status = is_sparse ? sweep_experts(s, &t) : sweep_product(s, &t);
            if (status != DUNLIN_OK) {
                dn_error_prefix(&error, "%s, %s, %zu tokens", s->format, PRODUCT_NAMES[kind],
                                *tokens);
                return status;
            }
        }
    }
    return DUNLIN_OK;
}

static dn_cuda_rows random_rows(const sweep *s, size_t columns, dn_float_type type)
{
    size_t count = s->sizes->most_tokens * columns, size = dn_float_bytes(type);
    uint8_t *host = dn_cuda_allocate_pinned(s->cuda, count * size, "the sweep");
    void *on_card = dn_cuda_allocate(s->cuda, count * size, "the sweep");
    for (size_t i = 0; host && i < count; i++) {
        float value = (float)(dn_mix(i) >> 40) * 0x1p-23F - 1;
        uint32_t bits = type == DN_F32 ? dn_float_bits(value) : dn_to_bf16(value);
        memcpy(host + i * size, &bits, size);
    }
    dn_cuda_upload(s->cuda, on_card, host, count * size);
    return (dn_cuda_rows){on_card, columns, type};
}

static dunlin_status prepare(sweep *s, const model_shape *shape)
{
    size_t columns = dn_max(shape->width, shape->hidden), row_bytes = 3 * columns * sizeof(float);
    s->start = dn_cuda_create_event(s->cuda, true);
    s->end = dn_cuda_create_event(s->cuda, true);
    s->operand = random_rows(s, columns, DN_BF16);
    s->stream = random_rows(s, shape->width, DN_F32);
    s->output.at = dn_cuda_allocate(s->cuda, s->sizes->most_tokens * row_bytes, "the sweep");
    s->row = dn_cuda_allocate_pinned(s->cuda, row_bytes, "the sweep");
    if (s->limits.bytes_per_s > 0)
        return dn_cuda_status(s->cuda, &error);
    DN_TRY(dn_cuda_measure(s->products, &s->limits, &error));
    printf(
        "A plain read gives %.0f GB/s, and mma.sync %.1f TFLOP/s. Cells are microseconds, and the "
        "share of the nearer "
        "limit. A choice is a tile of rows x tokens, its stages, and the slabs that it asks into "
        "L2 ahead. Each tile's "
        "column has its best choice.\n\n| Format | Product | Tokens | Default choice | Default | ",
        s->limits.bytes_per_s / 1e9, s->limits.flops_per_s / 1e12);
    for (dn_tile_name tile = 0; tile < DN_TILES; tile++)
        printf("%s | ", dn_tile_names[tile]);
    printf("Best choice |\n|---|---|---|---|---|---|---|---|---|---|---|\n");
    return DUNLIN_OK;
}

/* False after a failure. */
static bool sweep_format(sweep *s, const format *f, const dn_cuda_device *device, dn_pool *pool)
{
    const model_shape *shape = f->is_sparse ? &s->sizes->sparse : &s->sizes->dense;
    char config[1024];
    snprintf(
        config, sizeof config,
        "{\"model_type\": \"%s\", \"torch_dtype\": \"bfloat16\", \"vocab_size\": 256, "
        "\"hidden_size\": %zu, "
        "\"intermediate_size\": %zu, \"moe_intermediate_size\": %zu, \"num_attention_heads\": %zu, "
        "\"num_key_value_heads\": %zu, \"num_hidden_layers\": %zu, \"num_experts\": %zu, "
        "\"num_experts_per_tok\": %zu, \"quantization_config\": %s}",
        f->is_sparse ? "qwen3_moe" : "llama", shape->width, shape->hidden, shape->hidden,
        shape->heads, shape->kv_heads, shape->layers, shape->experts, shape->chosen,
        f->config ? f->config : "null");
    dn_dummy_model dummy;
    dn_model_setup setup = {&dummy.blueprint.model, {f->quantize, .expanded_type = DN_BF16}};
    s->model = setup.model;
    s->format = f->name;
    s->cuda = NULL;
    s->products = NULL;
    bool failed =
        dn_dummy_model_draw(&dummy, config, false, 1, &error) ||
        dn_cuda_open(device, &s->cuda, &error) ||
        dn_cuda_products_plan(s->model, &setup, s->sizes->most_tokens, &s->products, &error) ||
        dn_cuda_products_load(s->products, s->cuda, pool, &error) || prepare(s, shape) ||
        sweep_model(s, f->is_sparse);
    dn_cuda_products_free(s->products);
    dn_cuda_close(s->cuda);
    dn_dummy_model_free(&dummy);
    s->model = NULL;
    return !failed;
}

int main(int count, char **arguments)
{
    if (count > 2 || (count == 2 && strcmp(arguments[1], "--toy") != 0)) {
        fprintf(stderr, "usage: dunlin_sweep [--toy]\n");
        return 2;
    }
    sweep s = {count == 2 ? &TOY : &CARD};
    dn_device *device = NULL;
    dn_pool *pool = NULL;
    bool failed = dn_cuda_attach(&(dn_device_request){"cuda"}, &device, &error) ||
                  dn_pool_create(dn_min((size_t)sysconf(_SC_NPROCESSORS_ONLN), 16), &pool, &error);
    for (size_t i = 0; i < DN_COUNT(FORMATS) && !failed; i++) {
        if (FORMATS[i].is_sparse && !FORMATS[i - 1].is_sparse)
            printf("\nA block of experts, by the tokens in a tile:\n\n| Format | Tokens | Default "
                   "| 8 | 32 | 64 | 128 |\n|---|---|---|---|---|---|---|\n");
        failed = !sweep_format(&s, &FORMATS[i], (const dn_cuda_device *)device, pool);
        fflush(stdout);
    }
    if (failed)
        fprintf(stderr, "\n%s\n", error.message);
    else if (!s.rules.failed)
        printf("\nEvery choice gave the same bits. The best, for `DUNLIN_CUDA_TILES`:\n\n    "
               "{\"products\": [%s]}\n",
               s.rules.data);
    dn_buffer_free(&s.rules);
    dn_pool_free(pool);
    if (device)
        dn_cuda_detach(device);
    return failed;
}
