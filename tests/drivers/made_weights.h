/* Random weights of any form, which stand in for quant/weight.h's reader, and plain arithmetic on
 * them to hold the CUDA products against. A failure ends the program. */
#ifndef DUNLIN_TESTS_MADE_WEIGHTS_H
#define DUNLIN_TESTS_MADE_WEIGHTS_H

#include "../unit/random.h"
#include "executor/cuda/products/state.h"
#include "quant/rotation.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define REQUIRE(condition, ...)                                                                    \
    ((condition) ? (void)0                                                                         \
                 : (fprintf(stderr, __VA_ARGS__), fprintf(stderr, " (%s)\n", doing), _Exit(1)))

enum {
    UNEVEN_CENTRE = 32,
    MOST_WEIGHTS = 1024,
    MOST_BLOCKS = 16384,
    PIECE_ROWS = 2 * DN_PIECE_ROWS
};

static uint64_t generator = 1, digest;
static char doing[256];
static dunlin_error failure;

/* Memory lasts until close_model. */
static void *blocks[MOST_BLOCKS];
static size_t block_count;

static inline void *allocate(size_t count, size_t item_bytes)
{
    REQUIRE(block_count < MOST_BLOCKS, "too many blocks");
    void *block = blocks[block_count++] = calloc(count + 1, item_bytes);
    REQUIRE(block, "out of memory");
    return block;
}

#define EVEN .centre = 8, .table = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}
#define FP4 .centre = 12, .table = {12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0}
#define UNEVEN                                                                                     \
    .centre = UNEVEN_CENTRE,                                                                       \
    .table = {0, 6, 11, 16, 20, 23, 26, 29, 32, 35, 38, 42, 46, 50, 55, 127}
#define CODED(...)                                                                                 \
    {                                                                                              \
        .is_coded = true, .coding = { __VA_ARGS__ }                                                \
    }

typedef struct {
    const char *name;
    dn_packing packing; /* that it should get */
    dn_weight_form form;
} named_form;

static const named_form FORMS[] = {
    {"bf16", DN_PACKED_BF16, {.type = DN_BF16}},
    {"f16", DN_PACKED_F16, {.type = DN_F16}},
    {"f32", DN_PACKED_BF16, {.type = DN_F32}},
    {"fp8_rows", DN_PACKED_FP8, CODED(DN_CODES_FP8, DN_SCALES_NONE)},
    {"fp8_128", DN_PACKED_FP8, CODED(DN_CODES_FP8, DN_SCALES_F32, 128)},
    {"fp8_96", DN_PACKED_FINE_FP8, CODED(DN_CODES_FP8, DN_SCALES_E8M0, 96)},
    {"fp8_24", DN_PACKED_PLAIN, CODED(DN_CODES_FP8, DN_SCALES_BF16, 24)},
    {"int8_rows", DN_PACKED_BYTES, CODED(DN_CODES_BYTE, DN_SCALES_F32, 0, true, 128)},
    {"int8_64", DN_PACKED_BYTES, CODED(DN_CODES_BYTE, DN_SCALES_BF16, 64, false, 128)},
    {"int8_32", DN_PACKED_FINE_BYTES, CODED(DN_CODES_BYTE, DN_SCALES_F16, 32, true, 128)},
    {"int8_16", DN_PACKED_PLAIN, CODED(DN_CODES_BYTE, DN_SCALES_F16, 16, true, 128)},
    {"int4_256", DN_PACKED_NIBBLES, CODED(DN_CODES_NIBBLE, DN_SCALES_F16, 256, true, EVEN)},
    {"int4_64", DN_PACKED_NIBBLES, CODED(DN_CODES_NIBBLE, DN_SCALES_F32, 64, EVEN)},
    {"int4_32", DN_PACKED_FINE_NIBBLES, CODED(DN_CODES_NIBBLE, DN_SCALES_BF16, 32, true, EVEN)},
    {"int4_8", DN_PACKED_PLAIN, CODED(DN_CODES_NIBBLE, DN_SCALES_F16, 8, true, EVEN)},
    {"levels", DN_PACKED_LEVELS, CODED(DN_CODES_NIBBLE, DN_SCALES_E4M3, 32, UNEVEN)},
    {"levels_64", DN_PACKED_LEVELS, CODED(DN_CODES_NIBBLE, DN_SCALES_E4M3, 64, UNEVEN)},
    {"mxfp4", DN_PACKED_FP4, CODED(DN_CODES_NIBBLE, DN_SCALES_E8M0, 32, FP4)},
    {"nvfp4", DN_PACKED_FP4, CODED(DN_CODES_NIBBLE, DN_SCALES_E4M3, 16, FP4)},
    {"fp4_wide_scales", DN_PACKED_PLAIN, CODED(DN_CODES_NIBBLE, DN_SCALES_F32, 32, FP4)},
};

static inline const named_form *form_named(const char *name)
{
    size_t i = 0;
    while (i < DN_COUNT(FORMS) && strcmp(FORMS[i].name, name) != 0)
        i++;
    REQUIRE(i < DN_COUNT(FORMS), "no form is named %s", name);
    return &FORMS[i];
}

struct dn_weight_source {
    dn_weight_form form;
    size_t inputs; /* the columns before its order */
    uint8_t *values, *scales, *zeros;
    float *factors;
    double *weight_RC;
};

static dn_weight weights[MOST_WEIGHTS];
static dn_layer layer;
static dn_model model = {.weights = weights,
                         .weight_count = 1,
                         .layers = &layer,
                         .layer_count = 1,
                         .own_layers = {0, 1}};
static dn_model_setup setup = {.activation_quant = DN_ACTIVATIONS_CHECKPOINT};

dunlin_status dn_weight_open(const dn_weight_source *source, dn_range rows, dn_range columns,
                             const dn_conversion *conversion, dn_weight_part *part,
                             dunlin_error *error)
{
    (void)rows, (void)columns, (void)conversion, (void)error;
    *part = (dn_weight_part){source->form, source};
    return DUNLIN_OK;
}

void dn_weight_close(dn_weight_part *part)
{
    (void)part;
}

/* Last rows first, and as if by two threads. */
dunlin_status dn_weights_read(const dn_weight_part *parts, size_t count, dn_pool *pool,
                              dn_take_rows *take, void *context, dunlin_error *error)
{
    (void)error;
    for (size_t i = 0; i < count; i++) {
        const dn_weight_source *source = parts[i].source;
        const dn_weight_form *form = &source->form;
        for (size_t piece = dn_divide_up(form->rows, PIECE_ROWS); piece--;) {
            size_t first = piece * PIECE_ROWS, group = first * form->groups;
            dn_weight_rows rows = {first, dn_min(PIECE_ROWS, form->rows - first)};
            if (form->is_coded) {
                rows.codes = source->values + first * form->columns;
                rows.scales = source->scales + group * dn_scale_bytes(form->coding.scales);
                rows.zeros = source->zeros + group;
                rows.factors = source->factors + first;
            } else {
                rows.floats = source->values + first * form->columns * dn_float_bytes(form->type);
            }
            take(context, piece % dn_pool_threads(pool), i, &rows);
        }
    }
    return DUNLIN_OK;
}

static inline float bf16_of(float x)
{
    return dn_from_bf16(dn_to_bf16(x));
}

/* F16 values use all their bits, and a few are subnormal. */
static inline uint32_t random_value(dn_float_type type, float limit)
{
    float x = random_float(&generator, limit);
    uint32_t bits = dn_float_bits(x), exponent = bits >> 23 & 0xff;
    if (type == DN_F16)
        return (bits >> 16 & 0x8000) | (bits >> 13 & 0x3ff) |
               (exponent > 112 && !one_in(&generator, 30) ? (exponent - 112) << 10 : 0);
    return type == DN_BF16 ? dn_to_bf16(x) : bits;
}

static inline void make_floats(dn_weight_source *source, float limit, bool is_narrowed)
{
    const dn_weight_form *form = &source->form;
    size_t size = dn_float_bytes(form->type);
    for (size_t i = 0; i < form->rows * form->columns; i++) {
        uint32_t bits = random_value(form->type, limit);
        memcpy(source->values + i * size, &bits, size);
        float value = dn_load_float(source->values, i, form->type);
        source->weight_RC[i] = is_narrowed && form->type == DN_F32 ? bf16_of(value) : value;
    }
}

/* Of either sign, and now and then 0 or the least that there is. */
static inline uint32_t random_scale(dn_scales type)
{
    if (one_in(&generator, 12))
        return one_in(&generator, 2);
    if (type == DN_SCALES_E8M0)
        return (uint32_t)random_size(&generator, 124, 127);
    if (type == DN_SCALES_E4M3)
        return dn_to_fp8(random_float(&generator, 2));
    return random_value(type == DN_SCALES_F32   ? DN_F32
                        : type == DN_SCALES_F16 ? DN_F16
                                                : DN_BF16,
                        2);
}

static inline void make_codes(dn_weight_source *source, float limit, bool is_narrowed)
{
    dn_weight_form *form = &source->form;
    const dn_coding *coding = &form->coding;
    size_t C = form->columns, group = coding->group ? coding->group : C;
    size_t size = dn_scale_bytes(coding->scales),
           most = coding->codes == DN_CODES_NIBBLE ? 15 : 255;
    form->groups = dn_divide_up(C, group);
    source->scales = allocate(form->rows * form->groups, sizeof(float));
    source->zeros = allocate(form->rows * form->groups, 1);
    source->factors = allocate(form->rows, sizeof(float));
    for (size_t i = 0; i < form->rows * form->groups; i++) {
        /* A row's first scale is an ordinary one, so that its weights are normal numbers. */
        do {
            uint32_t bits = random_scale(coding->scales);
            memcpy(source->scales + i * size, &bits, size);
        } while (i % form->groups == 0 &&
                 fabsf(dn_load_scale(source->scales, i, coding->scales)) < 0.1F);
        source->zeros[i] =
            coding->has_zeros ? (uint8_t)random_size(&generator, 0, most) : coding->centre;
    }
    for (size_t row = 0; row < form->rows; row++) {
        source->factors[row] = (1.5F + random_float(&generator, 1)) * limit / (float)most;
        for (size_t k = 0; k < C; k++) {
            uint8_t code = (uint8_t)random_size(&generator, 0, most);
            code = (uint8_t)(code - (coding->codes == DN_CODES_FP8 && (code & 0x7f) == 0x7f));
            size_t at = row * form->groups + k / group;
            double value = coding->codes == DN_CODES_FP8    ? dn_from_fp8(code)
                           : coding->codes == DN_CODES_BYTE ? (float)code
                                                            : (float)coding->table[code];
            source->values[row * C + k] = code;
            value = (value - source->zeros[at]) * dn_load_scale(source->scales, at, coding->scales);
            source->weight_RC[row * C + k] =
                (is_narrowed ? bf16_of((float)value) : value) * source->factors[row];
        }
    }
}

/* With an order, the form says how many columns it has. */
static inline dn_weight_id add_weight(dn_weight_role role, dn_weight_form form, size_t rows,
                                      size_t inputs)
{
    form.rows = rows;
    form.columns = form.order ? form.columns : inputs;
    dn_weight_source *source = allocate(1, sizeof *source);
    *source = (dn_weight_source){form, inputs, allocate(rows * form.columns, sizeof(float)),
                                 .weight_RC = allocate(rows * form.columns, sizeof(double))};
    float limit = 2 / sqrtf((float)inputs);
    /* The tensor cores get F32 weights, and uneven levels times their scales, as BF16. */
    bool is_multiplied = setup.dtype != DN_DTYPE_FLOAT32 && inputs > 1 &&
                         role != DN_WEIGHT_ROUTER && role != DN_WEIGHT_EMBEDDING;
    if (form.is_coded)
        make_codes(source, limit, is_multiplied && form.coding.centre == UNEVEN_CENTRE);
    else
        make_floats(source, limit, is_multiplied);
    REQUIRE(model.weight_count < MOST_WEIGHTS, "too many weights");
    weights[model.weight_count] = (dn_weight){
        .rows = {0, rows}, .columns = {0, inputs}, .role = role, .source = source, .name = "made"};
    return (dn_weight_id)model.weight_count++;
}

static inline dn_weight_id add_vector(dn_weight_role role, size_t rows)
{
    return add_weight(role, (dn_weight_form){.type = DN_F32}, rows, 1);
}

static inline dn_linear add_linear(dn_weight_form form, size_t rows, size_t inputs, bool has_bias)
{
    dn_weight_id matrix = add_weight(DN_WEIGHT_OUTPUT, form, rows, inputs);
    return (dn_linear){matrix, has_bias ? add_vector(DN_WEIGHT_BIAS, rows) : 0};
}

/* A shuffle of the inputs and of some padding. */
static inline dn_weight_form with_order(dn_weight_form form, size_t inputs, size_t padding)
{
    form.columns = inputs + padding;
    uint32_t *order = allocate(form.columns, sizeof *order);
    for (size_t k = 0; k < form.columns; k++) {
        size_t other = random_size(&generator, 0, k);
        order[k] = order[other];
        order[other] = k < inputs ? (uint32_t)k : UINT32_MAX;
    }
    form.order = order;
    return form;
}

static inline const double *values_of(dn_weight_id id)
{
    return weights[id].source->weight_RC;
}

/* A result, and the size of what was summed for it, by which its error is judged. */
typedef struct {
    double value, size;
} expected;

enum { MOST_COLUMNS = 2048 };

static inline void normalize(dn_norm norm, const float *x, size_t count, float *out)
{
    double squares = 0;
    for (size_t k = 0; k < count; k++)
        squares += (double)x[k] * x[k];
    for (size_t k = 0; k < count; k++)
        out[k] = norm.weight ? (float)(x[k] / sqrt(squares / (double)count + norm.epsilon) *
                                       values_of(norm.weight)[k])
                             : x[k];
}

/* Returns its rows. */
static inline size_t apply(dn_linear linear, const float *input, expected *out)
{
    const dn_weight_source *source = weights[linear.matrix].source;
    const dn_weight_form *form = &source->form;
    float rounded[MOST_COLUMNS], x[MOST_COLUMNS];
    memcpy(rounded, input, source->inputs * sizeof *input);
    dn_round_values(&form->rounding, rounded, source->inputs);
    for (size_t k = 0; k < form->columns; k++) {
        size_t from = form->order ? form->order[k] : k;
        x[k] = from < source->inputs ? rounded[from] : 0;
    }
    if (form->rotated)
        dn_rotate(x, form->columns);
    for (size_t row = 0; row < form->rows; row++) {
        double sum = linear.bias ? values_of(linear.bias)[row] : 0, squares = sum * sum;
        for (size_t k = 0; k < form->columns; k++) {
            double term = source->weight_RC[row * form->columns + k] * x[k];
            sum += term;
            squares += term * term;
        }
        out[row] = (expected){sum, sqrt(squares)};
    }
    return form->rows;
}

static inline double activate(dn_activation activation, double gate, double up)
{
    switch (activation.kind) {
    case DN_SILU:
        return gate / (1 + exp(-gate)) * up;
    case DN_GELU:
        return gate * (1 + erf(gate / sqrt(2))) / 2 * up;
    case DN_GELU_TANH:
        return gate * (1 + tanh(sqrt(2 / M_PI) * (gate + 0.044715 * pow(gate, 3)))) / 2 * up;
    case DN_GELU_QUICK:
        return gate / (1 + exp(-1.702 * gate)) * up;
    case DN_RELU:
        return fmax(gate, 0) * up;
    case DN_CLAMPED_SWIGLU:
        break;
    }
    gate = fmin(gate, activation.limit);
    return gate / (1 + exp(-1.702 * gate)) *
           (fmin(fmax(up, -activation.limit), activation.limit) + 1);
}

/* Adds `weight` times the MLP's output. */
static inline void add_mlp_output(const dn_mlp *mlp, dn_activation activation, const float *x,
                                  double weight, expected *sum)
{
    expected gate[MOST_COLUMNS], up[MOST_COLUMNS], out[MOST_COLUMNS];
    float hidden[MOST_COLUMNS];
    apply(mlp->gate, x, gate);
    for (size_t f = 0, F = apply(mlp->up, x, up); f < F; f++)
        hidden[f] = (float)activate(activation, gate[f].value, up[f].value);
    for (size_t d = 0, D = apply(mlp->down, hidden, out); d < D; d++)
        sum[d] = (expected){sum[d].value + weight * out[d].value,
                            hypot(sum[d].size, weight * out[d].size)};
}

/* FP32's errors, and those of a step that rounds its input to BF16. */
static const double EXACT = 4e-5, ROUNDED = 0.012;

static inline double tolerance(size_t roundings)
{
    return setup.dtype == DN_DTYPE_FLOAT32 || !roundings ? EXACT : ROUNDED * (double)roundings;
}

static inline void compare(const float *found, const expected *wanted, size_t count, double share,
                           size_t token)
{
    for (size_t i = 0; i < count; i++) {
        REQUIRE(fabs(found[i] - wanted[i].value) <= share * wanted[i].size + 1e-9,
                "output %zu of token %zu is %.9g, not %.9g within %g", i, token, found[i],
                wanted[i].value, share * wanted[i].size);
        digest = dn_mix(digest ^ dn_float_bits(found[i]));
    }
}

static dn_device *device;
static dn_cuda_context *cuda;
static dn_cuda_products *products;

static inline void open_model(size_t width, size_t tokens)
{
    dn_pool *pool = NULL;
    model.width = width;
    REQUIRE(!(dn_cuda_attach(&(dn_device_request){"cuda"}, &device, &failure) ||
              dn_cuda_open((dn_cuda_device *)device, &cuda, &failure) ||
              dn_pool_create(2, &pool, &failure) ||
              dn_cuda_products_plan(&model, &setup, tokens, &products, &failure) ||
              dn_cuda_products_load(products, cuda, pool, &failure)),
            "%s", failure.message);
    dn_pool_free(pool);
}

static inline void close_model(void)
{
    dn_cuda_products_free(products);
    dn_cuda_close(cuda);
    dn_cuda_detach(device);
    while (block_count)
        free(blocks[--block_count]);
    model.weight_count = 1;
    model.embedding = model.head = 0;
    layer.block_count = 0;
}

static inline void *upload(const void *host, size_t bytes)
{
    void *on_card = dn_cuda_allocate(cuda, bytes, "the test");
    dn_cuda_upload(cuda, on_card, host, bytes);
    return on_card;
}

static const float UNTOUCHED = -77;

/* `most` rows, of which `count` come from `x` unless that is NULL. All else is NaN, or without `x`
 * UNTOUCHED. */
static inline dn_cuda_rows rows_on_card(const float *x, size_t count, size_t most, size_t columns,
                                        size_t stride, dn_float_type type)
{
    size_t size = dn_float_bytes(type);
    uint8_t *host = allocate(most * stride, size);
    for (size_t i = 0; i < most * stride; i++) {
        size_t t = i / stride, k = i % stride;
        float value = !x ? UNTOUCHED : t < count && k < columns ? x[t * columns + k] : NAN;
        uint32_t bits = type == DN_F32 ? dn_float_bits(value) : dn_to_bf16(value);
        memcpy(host + i * size, &bits, size);
    }
    return (dn_cuda_rows){upload(host, most * stride * size), stride, type};
}

/* The first `count` rows without padding. Nothing else may have been written. */
static inline float *rows_from_card(dn_cuda_rows rows, size_t count, size_t most, size_t columns)
{
    void *host = allocate(most * rows.stride, sizeof(float));
    float *out = allocate(count * columns, sizeof *out);
    dn_cuda_download(cuda, host, rows.at, most * rows.stride * dn_float_bytes(rows.type));
    REQUIRE(!dn_cuda_wait(cuda, NULL, &failure), "%s", failure.message);
    for (size_t i = 0; i < most * rows.stride; i++) {
        size_t t = i / rows.stride, k = i % rows.stride;
        float value = dn_load_float(host, i, rows.type);
        if (t < count && k < columns)
            out[t * columns + k] = value;
        else
            REQUIRE(value == UNTOUCHED || isnan(value), "column %zu of row %zu was written", k, t);
    }
    return out;
}

static inline dn_cuda_tokens tokens_on_card(size_t count, size_t most)
{
    return (dn_cuda_tokens){most, upload(&(uint32_t){(uint32_t)count}, sizeof(uint32_t))};
}

/* Values that BF16 holds exactly. */
static inline float *random_rows(size_t count, size_t columns, float limit)
{
    float *x = allocate(count * columns, sizeof *x);
    for (size_t i = 0; i < count * columns; i++)
        x[i] = bf16_of(random_float(&generator, limit));
    return x;
}

static inline void require_same_bits(const float *found, const float *first, size_t count)
{
    for (size_t i = 0; i < count; i++)
        REQUIRE(dn_float_bits(found[i]) == dn_float_bits(first[i]),
                "value %zu is %.9g, but was %.9g", i, found[i], first[i]);
}

typedef struct {
    const char *name;
    void (*run)(const named_form *form);
} named_case;

/* Arguments: CASE FORM [float32]. Prints a digest of all the bits that were compared. */
static inline int run_case(const named_case *cases, size_t case_count, int count, char **arguments)
{
    for (size_t i = 0; count > 2 && i < case_count; i++)
        if (strcmp(cases[i].name, arguments[1]) == 0) {
            setup.dtype = count > 3 ? DN_DTYPE_FLOAT32 : DN_DTYPE_AUTO;
            cases[i].run(form_named(arguments[2]));
            printf("%016llx\n", (unsigned long long)digest);
            return 0;
        }
    return 2;
}

#endif
