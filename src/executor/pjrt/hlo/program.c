/* Shapes, a program's frame, constants and loops. */
#include "executor/pjrt/hlo/text.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

struct dn_hlo_argument {
    uint32_t id;
    dn_hlo_shape shape;
    bool is_donated;
    size_t result;
};

static const struct {
    const char *name;
    size_t bytes;
} TYPES[] = {
    [DN_HLO_BOOL] = {"i1", 1},   [DN_HLO_U8] = {"ui8", 1},       [DN_HLO_I8] = {"i8", 1},
    [DN_HLO_U16] = {"ui16", 2},  [DN_HLO_U32] = {"ui32", 4},     [DN_HLO_I32] = {"i32", 4},
    [DN_HLO_U64] = {"ui64", 8},  [DN_HLO_FP8] = {"f8E4M3FN", 1}, [DN_HLO_F16] = {"f16", 2},
    [DN_HLO_BF16] = {"bf16", 2}, [DN_HLO_I4] = {"i4", 1},        [DN_HLO_F32] = {"f32", 4},
};

size_t dn_hlo_type_bytes(dn_hlo_type type)
{
    return TYPES[type].bytes;
}

size_t dn_shape_rank(dn_hlo_shape shape)
{
    size_t rank = 0;
    while (rank < DN_HLO_AXES && shape.sizes[rank])
        rank++;
    return rank;
}

size_t dn_hlo_elements(dn_hlo_shape shape)
{
    size_t elements = 1;
    for (size_t axis = 0; axis < dn_shape_rank(shape); axis++)
        elements = dn_size_product(elements, shape.sizes[axis]);
    return elements;
}

size_t dn_shape_bytes(dn_hlo_shape shape)
{
    return dn_size_product(dn_hlo_elements(shape), dn_hlo_type_bytes(shape.type));
}

dn_sizes dn_sizes_of(dn_hlo_shape shape)
{
    dn_sizes sizes;
    memcpy(sizes.sizes, shape.sizes, sizeof sizes.sizes);
    return sizes;
}

bool dn_shapes_equal(dn_hlo_shape a, dn_hlo_shape b)
{
    return a.type == b.type && memcmp(a.sizes, b.sizes, sizeof a.sizes) == 0;
}

dn_hlo_word dn_hlo_type_text(dn_hlo_shape shape)
{
    dn_hlo_word word = {"tensor<"};
    size_t length = strlen(word.text);
    for (size_t axis = 0; axis < dn_shape_rank(shape); axis++)
        length += (size_t)snprintf(word.text + length, sizeof word.text - length, "%ux",
                                   shape.sizes[axis]);
    snprintf(word.text + length, sizeof word.text - length, "%s>", TYPES[shape.type].name);
    return word;
}

dn_hlo_word dn_hlo_list_text(const uint32_t *numbers, size_t count)
{
    assert(count <= DN_HLO_AXES);
    dn_hlo_word word = {""};
    for (size_t i = 0, length = 0; i < count; i++)
        length += (size_t)snprintf(word.text + length, sizeof word.text - length, "%s%u",
                                   i ? ", " : "", numbers[i]);
    return word;
}

dn_hlo_word dn_hlo_range_text(size_t first, size_t count)
{
    uint32_t numbers[DN_HLO_AXES];
    for (size_t i = 0; i < DN_HLO_AXES; i++)
        numbers[i] = (uint32_t)(first + i);
    return dn_hlo_list_text(numbers, count);
}

dn_hlo_value dn_hlo_new_value(dn_hlo *hlo, dn_hlo_shape shape)
{
    return (dn_hlo_value){hlo, hlo->values++, shape};
}

void dn_hlo_write_names(dn_hlo *hlo, const dn_hlo_value *values, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        assert(values[i].hlo == hlo);
        dn_buffer_printf(&hlo->body, "%s%%v%u", i ? ", " : "", values[i].id);
    }
}

void dn_hlo_write_types(dn_hlo *hlo, const dn_hlo_value *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        dn_buffer_printf(&hlo->body, "%s%s", i ? ", " : "", dn_hlo_type_text(values[i].shape).text);
}

dn_hlo_value dn_hlo_operation(dn_hlo *hlo, const char *name, const dn_hlo_value *operands,
                              size_t count, dn_hlo_shape shape, const char *rest, ...)
{
    char attributes[1024];
    va_list arguments;
    va_start(arguments, rest);
    int length = vsnprintf(attributes, sizeof attributes, rest, arguments);
    va_end(arguments);
    assert(length >= 0 && (size_t)length < sizeof attributes);

    dn_hlo_value result = dn_hlo_new_value(hlo, shape);
    dn_buffer_printf(&hlo->body, "%%v%u = \"%s%s\"(", result.id,
                     strchr(name, '.') ? "" : "stablehlo.", name);
    dn_hlo_write_names(hlo, operands, count);
    dn_buffer_printf(&hlo->body, ") %s : (", attributes);
    dn_hlo_write_types(hlo, operands, count);
    dn_buffer_printf(&hlo->body, ") -> %s\n", dn_hlo_type_text(shape).text);
    return result;
}

dn_hlo_value dn_hlo_argument(dn_hlo *hlo, dn_hlo_shape shape)
{
    dn_hlo_value x = dn_hlo_new_value(hlo, shape);
    if (dn_reserve(&hlo->arguments, &hlo->argument_capacity, hlo->argument_count + 1,
                   sizeof *hlo->arguments))
        hlo->arguments[hlo->argument_count++] = (struct dn_hlo_argument){x.id, shape};
    else
        hlo->body.failed = true;
    return x;
}

void dn_hlo_result(dn_hlo_value x)
{
    const char *comma = x.hlo->result_count++ ? ", " : "";
    dn_buffer_printf(&x.hlo->result_names, "%s%%v%u", comma, x.id);
    dn_buffer_printf(&x.hlo->result_types, "%s%s", comma, dn_hlo_type_text(x.shape).text);
}

void dn_hlo_result_in_place(dn_hlo_value x, dn_hlo_value argument)
{
    assert(dn_shapes_equal(x.shape, argument.shape));
    dn_hlo *hlo = x.hlo;
    for (size_t i = 0; i < hlo->argument_count; i++)
        if (hlo->arguments[i].id == argument.id) {
            hlo->arguments[i].is_donated = true;
            hlo->arguments[i].result = hlo->result_count;
        }
    dn_hlo_result(x);
}

char *dn_hlo_finish(dn_hlo *hlo)
{
    dn_buffer text = {
        .failed = hlo->body.failed || hlo->result_names.failed || hlo->result_types.failed,
    };
    dn_buffer_append_text(&text, "func.func @main(");
    for (size_t i = 0; i < hlo->argument_count; i++) {
        const struct dn_hlo_argument *argument = &hlo->arguments[i];
        dn_buffer_printf(&text, "%s%%v%u: %s", i ? ", " : "", argument->id,
                         dn_hlo_type_text(argument->shape).text);
        if (argument->is_donated)
            dn_buffer_printf(&text, " {tf.aliasing_output = %zu : i32}", argument->result);
    }
    if (!text.failed && hlo->result_count) {
        dn_buffer_printf(&text, ") -> (%s) {\n", hlo->result_types.data);
        dn_buffer_append(&text, hlo->body.data, hlo->body.length);
        dn_buffer_printf(&text, "return %s : %s\n}\n", hlo->result_names.data,
                         hlo->result_types.data);
    }
    dn_buffer_free(&hlo->body);
    dn_buffer_free(&hlo->result_names);
    dn_buffer_free(&hlo->result_types);
    free(hlo->arguments);
    *hlo = (dn_hlo){0};
    return dn_buffer_take(&text);
}

/* Bytes in hexadecimal, which no locale and no rounding can change. One element fills a shape. */
static dn_hlo_value constant_of_bytes(dn_hlo *hlo, dn_hlo_shape shape, const void *bytes,
                                      size_t count)
{
    dn_hlo_value x = dn_hlo_new_value(hlo, shape);
    dn_buffer_printf(&hlo->body, "%%v%u = stablehlo.constant dense<\"0x", x.id);
    for (const uint8_t *byte = bytes; count--; byte++) {
        dn_buffer_append_byte(&hlo->body, "0123456789ABCDEF"[*byte >> 4]);
        dn_buffer_append_byte(&hlo->body, "0123456789ABCDEF"[*byte & 15]);
    }
    dn_buffer_printf(&hlo->body, "\"> : %s\n", dn_hlo_type_text(shape).text);
    return x;
}

dn_hlo_value dn_hlo_constant(dn_hlo *hlo, dn_hlo_shape shape, const void *values)
{
    assert(shape.type != DN_HLO_BOOL);
    return constant_of_bytes(hlo, shape, values, dn_shape_bytes(shape));
}

dn_hlo_value dn_hlo_full(dn_hlo *hlo, dn_hlo_shape shape, double value)
{
    if (shape.type == DN_HLO_F16) {
        shape.type = DN_HLO_F32;
        return dn_hlo_convert(dn_hlo_full(hlo, shape, value), DN_HLO_F16);
    }
    uint64_t bits = shape.type == DN_HLO_F32    ? dn_float_bits((float)value)
                    : shape.type == DN_HLO_BF16 ? dn_to_bf16((float)value)
                    : shape.type == DN_HLO_FP8  ? dn_to_fp8((float)value)
                    : shape.type == DN_HLO_BOOL ? (value != 0 ? UINT8_MAX : 0)
                                                : (uint64_t)(int64_t)value;
    dn_hlo_value x =
        constant_of_bytes(hlo, DN_SCALAR(shape.type), &bits, dn_hlo_type_bytes(shape.type));
    return dn_hlo_broadcast(x, dn_sizes_of(shape));
}

dn_hlo_value dn_hlo_number(dn_hlo_value like, double value)
{
    return dn_hlo_full(like.hlo, DN_SCALAR(like.shape.type), value);
}

dn_hlo_value dn_hlo_iota(dn_hlo *hlo, dn_hlo_shape shape, size_t axis)
{
    return dn_hlo_operation(hlo, "iota", NULL, 0, shape, "{iota_dimension = %zu : i64}", axis);
}

dn_hlo_loop dn_hlo_while(dn_hlo_value *state, size_t count)
{
    dn_hlo *hlo = state[0].hlo;
    dn_hlo_loop loop = {state, count, hlo->values};
    for (size_t i = 0; i < count; i++)
        dn_buffer_printf(&hlo->body, "%s%%v%u", i ? ", " : "", hlo->values++);
    dn_buffer_append_text(&hlo->body, " = stablehlo.while(");
    for (size_t i = 0; i < count; i++) {
        dn_hlo_value inside = dn_hlo_new_value(hlo, state[i].shape);
        dn_buffer_printf(&hlo->body, "%s%%v%u = %%v%u", i ? ", " : "", inside.id, state[i].id);
        state[i] = inside;
    }
    dn_buffer_append_text(&hlo->body, ") : ");
    dn_hlo_write_types(hlo, state, count);
    dn_buffer_append_text(&hlo->body, "\ncond {\n");
    return loop;
}

void dn_hlo_do(dn_hlo_value condition)
{
    assert(dn_shapes_equal(condition.shape, DN_SCALAR(DN_HLO_BOOL)));
    dn_buffer_printf(&condition.hlo->body, "stablehlo.return %%v%u : tensor<i1>\n} do {\n",
                     condition.id);
}

void dn_hlo_end_while(dn_hlo_loop loop)
{
    dn_hlo *hlo = loop.state[0].hlo;
    dn_buffer_append_text(&hlo->body, "stablehlo.return ");
    dn_hlo_write_names(hlo, loop.state, loop.count);
    dn_buffer_append_text(&hlo->body, " : ");
    dn_hlo_write_types(hlo, loop.state, loop.count);
    dn_buffer_append_text(&hlo->body, "\n}\n");
    for (size_t i = 0; i < loop.count; i++)
        loop.state[i].id = loop.first_result + (uint32_t)i;
}
