/* Operations on elements, reductions, products and sorting. */
#include "executor/pjrt/hlo/text.h"

#include <assert.h>
#include <math.h>

static void broadcast_together(dn_hlo_value *values, size_t count)
{
    size_t rank = 0;
    for (size_t i = 0; i < count; i++)
        rank = dn_max(rank, dn_shape_rank(values[i].shape));
    dn_sizes sizes = {0};
    for (size_t i = 0; i < count; i++) {
        size_t own = dn_shape_rank(values[i].shape);
        for (size_t axis = 0; axis < own; axis++) {
            uint32_t *size = &sizes.sizes[rank - own + axis];
            *size = (uint32_t)dn_max(*size, values[i].shape.sizes[axis]);
        }
    }
    for (size_t i = 0; i < count; i++)
        values[i] = dn_hlo_broadcast(values[i], sizes);
}

dn_hlo_value dn_hlo_unary(const char *operation, dn_hlo_value x)
{
    return dn_hlo_operation(x.hlo, operation, &x, 1, x.shape, "{}");
}

dn_hlo_value dn_hlo_binary(const char *operation, dn_hlo_value a, dn_hlo_value b)
{
    assert(a.shape.type == b.shape.type);
    dn_hlo_value both[] = {a, b};
    broadcast_together(both, 2);
    return dn_hlo_operation(a.hlo, operation, both, 2, both[0].shape, "{}");
}

dn_hlo_value dn_hlo_add(dn_hlo_value a, dn_hlo_value b)
{
    return dn_hlo_binary("add", a, b);
}

dn_hlo_value dn_hlo_subtract(dn_hlo_value a, dn_hlo_value b)
{
    return dn_hlo_binary("subtract", a, b);
}

dn_hlo_value dn_hlo_multiply(dn_hlo_value a, dn_hlo_value b)
{
    return dn_hlo_binary("multiply", a, b);
}

dn_hlo_value dn_hlo_divide(dn_hlo_value a, dn_hlo_value b)
{
    return dn_hlo_binary("divide", a, b);
}

dn_hlo_value dn_hlo_maximum(dn_hlo_value a, dn_hlo_value b)
{
    return dn_hlo_binary("maximum", a, b);
}

dn_hlo_value dn_hlo_minimum(dn_hlo_value a, dn_hlo_value b)
{
    return dn_hlo_binary("minimum", a, b);
}

dn_hlo_value dn_hlo_and(dn_hlo_value a, dn_hlo_value b)
{
    return dn_hlo_binary("and", a, b);
}

dn_hlo_value dn_hlo_or(dn_hlo_value a, dn_hlo_value b)
{
    return dn_hlo_binary("or", a, b);
}

dn_hlo_value dn_hlo_scale_by(dn_hlo_value x, dn_hlo_value factors)
{
    return dn_hlo_multiply(x, dn_hlo_expand(factors, dn_shape_rank(factors.shape)));
}

dn_hlo_value dn_hlo_with(const char *operation, dn_hlo_value a, double b)
{
    return dn_hlo_binary(operation, a, dn_hlo_number(a, b));
}

dn_hlo_value dn_hlo_clamp(dn_hlo_value x, double least, double most)
{
    return dn_hlo_with("minimum", dn_hlo_with("maximum", x, least), most);
}

dn_hlo_value dn_hlo_compare(dn_hlo_value a, const char *relation, dn_hlo_value b)
{
    assert(a.shape.type == b.shape.type);
    dn_hlo_value both[] = {a, b};
    broadcast_together(both, 2);
    dn_hlo_shape shape = both[0].shape;
    shape.type = DN_HLO_BOOL;
    return dn_hlo_operation(a.hlo, "compare", both, 2, shape,
                            "{comparison_direction = #stablehlo<comparison_direction %s>}",
                            relation);
}

dn_hlo_value dn_hlo_is(dn_hlo_value a, const char *relation, double b)
{
    return dn_hlo_compare(a, relation, dn_hlo_number(a, b));
}

dn_hlo_value dn_hlo_is_between(dn_hlo_value x, dn_hlo_value first, dn_hlo_value last)
{
    dn_hlo_value after = dn_hlo_compare(x, "GE", first);
    return dn_hlo_and(after, dn_hlo_compare(x, "LE", last));
}

dn_hlo_value dn_hlo_select(dn_hlo_value condition, dn_hlo_value yes, dn_hlo_value no)
{
    assert(condition.shape.type == DN_HLO_BOOL && yes.shape.type == no.shape.type);
    dn_hlo_value all[] = {condition, yes, no};
    broadcast_together(all, 3);
    return dn_hlo_operation(yes.hlo, "select", all, 3, all[1].shape, "{}");
}

dn_hlo_value dn_hlo_where(dn_hlo_value condition, dn_hlo_value yes, double no)
{
    return dn_hlo_select(condition, yes, dn_hlo_number(yes, no));
}

dn_hlo_value dn_hlo_convert(dn_hlo_value x, dn_hlo_type type)
{
    if (x.shape.type == type)
        return x;
    dn_hlo_shape shape = x.shape;
    shape.type = type;
    return dn_hlo_operation(x.hlo, "convert", &x, 1, shape, "{}");
}

dn_hlo_value dn_hlo_bitcast(dn_hlo_value x, dn_hlo_type type)
{
    if (x.shape.type == type)
        return x;
    size_t from = dn_hlo_type_bytes(x.shape.type), to = dn_hlo_type_bytes(type);
    dn_hlo_shape shape = x.shape;
    size_t rank = dn_shape_rank(shape);
    shape.type = type;
    if (to < from)
        shape.sizes[rank] = (uint32_t)(from / to);
    else if (to > from && rank)
        shape.sizes[rank - 1] = 0;
    return dn_hlo_operation(x.hlo, "bitcast_convert", &x, 1, shape, "{}");
}

static double neutral_element(const char *operation, dn_hlo_type type)
{
    bool is_maximum = strcmp(operation, "maximum") == 0;
    if (!is_maximum && strcmp(operation, "minimum") != 0)
        return strcmp(operation, "and") == 0 ? -1 : 0;
    if (type >= DN_HLO_F16)
        return is_maximum ? -INFINITY : INFINITY;
    if (type == DN_HLO_I32)
        return is_maximum ? INT32_MIN : INT32_MAX;
    assert(type != DN_HLO_I8 && type != DN_HLO_FP8);
    return is_maximum ? 0 : -1;
}

dn_hlo_value dn_hlo_reduce(const char *operation, dn_hlo_value x, size_t axis)
{
    assert(axis < dn_shape_rank(x.shape));
    dn_hlo_value start = dn_hlo_number(x, neutral_element(operation, x.shape.type));
    dn_hlo_shape shape = x.shape;
    for (size_t i = axis; i < DN_HLO_AXES; i++)
        shape.sizes[i] = i + 1 < DN_HLO_AXES ? shape.sizes[i + 1] : 0;
    dn_hlo_value result = dn_hlo_new_value(x.hlo, shape);
    dn_buffer_printf(&x.hlo->body,
                     "%%v%u = stablehlo.reduce(%%v%u init: %%v%u) applies stablehlo.%s across "
                     "dimensions = [%zu] : (%s, %s) -> %s\n",
                     result.id, x.id, start.id, operation, axis, dn_hlo_type_text(x.shape).text,
                     dn_hlo_type_text(start.shape).text, dn_hlo_type_text(shape).text);
    return result;
}

dn_hlo_value dn_hlo_fold(const char *operation, dn_hlo_value x)
{
    size_t last = dn_shape_rank(x.shape) - 1;
    return dn_hlo_expand(dn_hlo_reduce(operation, x, last), last);
}

static size_t find_letter(const char *letters, size_t count, char letter)
{
    const char *found = memchr(letters, letter, count);
    return found ? (size_t)(found - letters) : SIZE_MAX;
}

dn_hlo_value dn_hlo_einsum(const char *axes, dn_hlo_value a, dn_hlo_value b)
{
    assert(a.shape.type == b.shape.type);
    const dn_hlo_value both[] = {a, b};
    const size_t ranks[] = {dn_shape_rank(a.shape), dn_shape_rank(b.shape)};
    const char *letters[] = {axes, axes + ranks[0] + 1}, *wanted = letters[1] + ranks[1] + 2;
    assert(letters[1][-1] == ',' && wanted[-1] == '>');

    /* The operation's result has the batch axes, then the rest of a's, then the rest of b's. */
    uint32_t batch[2][DN_HLO_AXES] = {0}, summed[2][DN_HLO_AXES] = {0};
    size_t batch_count = 0, summed_count = 0, rank = 0;
    char got[DN_HLO_AXES] = "";
    dn_hlo_shape shape = {DN_HLO_F32};
    for (uint32_t i = 0; i < ranks[0]; i++) {
        size_t j = find_letter(letters[1], ranks[1], axes[i]);
        if (j == SIZE_MAX)
            continue;
        assert(a.shape.sizes[i] == b.shape.sizes[j]);
        if (strchr(wanted, axes[i])) {
            batch[0][batch_count] = i;
            batch[1][batch_count++] = (uint32_t)j;
            got[rank] = axes[i];
            shape.sizes[rank++] = a.shape.sizes[i];
        } else {
            summed[0][summed_count] = i;
            summed[1][summed_count++] = (uint32_t)j;
        }
    }
    for (size_t side = 0; side < 2; side++)
        for (size_t i = 0; i < ranks[side]; i++)
            if (find_letter(letters[!side], ranks[!side], letters[side][i]) == SIZE_MAX) {
                got[rank] = letters[side][i];
                shape.sizes[rank++] = both[side].shape.sizes[i];
            }

    const char *precision = a.shape.type == DN_HLO_F32 ? "HIGHEST" : "DEFAULT";
    dn_hlo_value product = dn_hlo_new_value(a.hlo, shape);
    dn_buffer_printf(&a.hlo->body,
                     "%%v%u = stablehlo.dot_general %%v%u, %%v%u, batching_dims = [%s] x [%s], "
                     "contracting_dims = [%s] x [%s], precision = [%s, %s] : (%s, %s) -> %s\n",
                     product.id, a.id, b.id, dn_hlo_list_text(batch[0], batch_count).text,
                     dn_hlo_list_text(batch[1], batch_count).text,
                     dn_hlo_list_text(summed[0], summed_count).text,
                     dn_hlo_list_text(summed[1], summed_count).text, precision, precision,
                     dn_hlo_type_text(a.shape).text, dn_hlo_type_text(b.shape).text,
                     dn_hlo_type_text(shape).text);

    assert(strlen(wanted) == rank);
    char order[DN_HLO_AXES + 1] = "";
    for (size_t i = 0; i < rank; i++)
        order[i] = (char)('0' + find_letter(got, rank, wanted[i]));
    return dn_hlo_transpose(product, order);
}

void dn_hlo_sort(dn_hlo_value *values, size_t count, const char *relation)
{
    dn_hlo *hlo = values[0].hlo;
    uint32_t first_result = hlo->values;
    for (size_t i = 0; i < count; i++)
        dn_buffer_printf(&hlo->body, "%s%%v%u", i ? ", " : "", hlo->values++);
    dn_buffer_append_text(&hlo->body, " = \"stablehlo.sort\"(");
    dn_hlo_write_names(hlo, values, count);
    dn_buffer_append_text(&hlo->body, ") ({\n^bb0(");
    dn_hlo_value keys[2] = {0};
    for (size_t i = 0; i < 2 * count; i++) {
        dn_hlo_value element = dn_hlo_new_value(hlo, DN_SCALAR(values[i / 2].shape.type));
        dn_buffer_printf(&hlo->body, "%s%%v%u: %s", i ? ", " : "", element.id,
                         dn_hlo_type_text(element.shape).text);
        if (i < 2)
            keys[i] = element;
    }
    dn_buffer_append_text(&hlo->body, "):\n");
    dn_hlo_value before = dn_hlo_compare(keys[0], relation, keys[1]);
    dn_buffer_printf(&hlo->body,
                     "stablehlo.return %%v%u : tensor<i1>\n"
                     "}) {dimension = %zu : i64, is_stable = true} : (",
                     before.id, dn_shape_rank(values[0].shape) - 1);
    dn_hlo_write_types(hlo, values, count);
    dn_buffer_append_text(&hlo->body, ") -> (");
    dn_hlo_write_types(hlo, values, count);
    dn_buffer_append_text(&hlo->body, ")\n");
    for (size_t i = 0; i < count; i++)
        values[i].id = first_result + (uint32_t)i;
}

dn_hlo_value dn_hlo_top_k(dn_hlo_value x, size_t k, dn_hlo_value *indices)
{
    dn_hlo_shape shape = x.shape;
    shape.sizes[dn_shape_rank(shape) - 1] = (uint32_t)k;
    dn_hlo_value largest = dn_hlo_new_value(x.hlo, shape);
    shape.type = DN_HLO_I32;
    *indices = dn_hlo_new_value(x.hlo, shape);
    dn_buffer_printf(&x.hlo->body, "%%v%u, %%v%u = chlo.top_k(%%v%u, k = %zu) : %s -> (%s, %s)\n",
                     largest.id, indices->id, x.id, k, dn_hlo_type_text(x.shape).text,
                     dn_hlo_type_text(largest.shape).text, dn_hlo_type_text(shape).text);
    return largest;
}
