/* Operations that only move elements: within an array, by index, and between devices. */
#include "executor/pjrt/hlo/text.h"

#include <assert.h>
#include <stdio.h>

static dn_hlo_shape with_sizes(dn_hlo_shape shape, dn_sizes sizes)
{
    memcpy(shape.sizes, sizes.sizes, sizeof shape.sizes);
    return shape;
}

dn_hlo_value dn_hlo_reshape(dn_hlo_value x, dn_sizes sizes)
{
    dn_hlo_shape shape = with_sizes(x.shape, sizes);
    assert(dn_hlo_elements(shape) == dn_hlo_elements(x.shape));
    return dn_shapes_equal(shape, x.shape) ? x
                                           : dn_hlo_operation(x.hlo, "reshape", &x, 1, shape, "{}");
}

dn_hlo_value dn_hlo_expand(dn_hlo_value x, size_t axis)
{
    assert(axis <= dn_shape_rank(x.shape) && dn_shape_rank(x.shape) < DN_HLO_AXES);
    dn_sizes sizes;
    for (size_t i = 0; i < DN_HLO_AXES; i++)
        sizes.sizes[i] = i == axis ? 1 : x.shape.sizes[i - (i > axis)];
    return dn_hlo_reshape(x, sizes);
}

dn_hlo_value dn_hlo_broadcast(dn_hlo_value x, dn_sizes sizes)
{
    dn_hlo_shape shape = with_sizes(x.shape, sizes);
    if (dn_shapes_equal(shape, x.shape))
        return x;
    size_t rank = dn_shape_rank(x.shape), added = dn_shape_rank(shape) - rank;
    assert(added <= DN_HLO_AXES);
    for (size_t axis = 0; axis < rank; axis++)
        assert(x.shape.sizes[axis] == 1 || x.shape.sizes[axis] == sizes.sizes[added + axis]);
    return dn_hlo_operation(x.hlo, "broadcast_in_dim", &x, 1, shape,
                            "{broadcast_dimensions = array<i64%s%s>}", rank ? ": " : "",
                            dn_hlo_range_text(added, rank).text);
}

dn_hlo_value dn_hlo_transpose(dn_hlo_value x, const char *order)
{
    size_t rank = dn_shape_rank(x.shape);
    assert(strlen(order) == rank);
    if (strncmp(order, "012345", rank) == 0)
        return x;
    uint32_t axes[DN_HLO_AXES] = {0};
    dn_hlo_shape shape = x.shape;
    for (size_t i = 0; i < rank; i++) {
        axes[i] = (uint32_t)(order[i] - '0');
        shape.sizes[i] = x.shape.sizes[axes[i]];
    }
    return dn_hlo_operation(x.hlo, "transpose", &x, 1, shape, "{permutation = array<i64: %s>}",
                            dn_hlo_list_text(axes, rank).text);
}

dn_hlo_value dn_hlo_slice(dn_hlo_value x, size_t axis, size_t first, size_t count)
{
    static const uint32_t ONES[DN_HLO_AXES] = {1, 1, 1, 1, 1, 1};
    assert(count && first + count <= x.shape.sizes[axis]);
    if (count == x.shape.sizes[axis])
        return x;
    size_t rank = dn_shape_rank(x.shape);
    dn_sizes starts = {0}, ends = dn_sizes_of(x.shape);
    dn_hlo_shape shape = x.shape;
    starts.sizes[axis] = (uint32_t)first;
    ends.sizes[axis] = (uint32_t)(first + count);
    shape.sizes[axis] = (uint32_t)count;
    return dn_hlo_operation(x.hlo, "slice", &x, 1, shape,
                            "{start_indices = array<i64: %s>, limit_indices = array<i64: %s>, "
                            "strides = array<i64: %s>}",
                            dn_hlo_list_text(starts.sizes, rank).text,
                            dn_hlo_list_text(ends.sizes, rank).text,
                            dn_hlo_list_text(ONES, rank).text);
}

dn_hlo_value dn_hlo_at(dn_hlo_value x, size_t axis, size_t index)
{
    dn_sizes sizes = {0};
    for (size_t i = 0; i + 1 < DN_HLO_AXES; i++)
        sizes.sizes[i] = x.shape.sizes[i + (i >= axis)];
    return dn_hlo_reshape(dn_hlo_slice(x, axis, index, 1), sizes);
}

dn_hlo_value dn_hlo_join(dn_hlo_value a, dn_hlo_value b, size_t axis)
{
    dn_hlo_shape shape = a.shape;
    shape.sizes[axis] = b.shape.sizes[axis];
    assert(dn_shapes_equal(shape, b.shape));
    shape.sizes[axis] += a.shape.sizes[axis];
    return dn_hlo_operation(a.hlo, "concatenate", (dn_hlo_value[]){a, b}, 2, shape,
                            "{dimension = %zu : i64}", axis);
}

dn_hlo_value dn_hlo_pad(dn_hlo_value x, size_t axis, size_t size, double value)
{
    assert(size >= x.shape.sizes[axis]);
    dn_hlo_shape more = x.shape;
    more.sizes[axis] = (uint32_t)size - x.shape.sizes[axis];
    return more.sizes[axis] ? dn_hlo_join(x, dn_hlo_full(x.hlo, more, value), axis) : x;
}

/* Appends where a block of rows starts on each axis, and returns the count of operands. */
static size_t add_corner(dn_hlo_value *operands, size_t count, dn_hlo_value first)
{
    dn_hlo_value zero = dn_hlo_number(first, 0);
    for (size_t axis = 0; axis < dn_shape_rank(operands[0].shape); axis++)
        operands[count++] = axis ? zero : first;
    return count;
}

dn_hlo_value dn_hlo_rows(dn_hlo_value x, dn_hlo_value first, size_t count)
{
    assert(count && count <= x.shape.sizes[0]);
    dn_hlo_value operands[1 + DN_HLO_AXES] = {x};
    size_t operand_count = add_corner(operands, 1, first);
    dn_hlo_shape shape = x.shape;
    shape.sizes[0] = (uint32_t)count;
    return dn_hlo_operation(x.hlo, "dynamic_slice", operands, operand_count, shape,
                            "{slice_sizes = array<i64: %s>}",
                            dn_hlo_list_text(shape.sizes, dn_shape_rank(shape)).text);
}

dn_hlo_value dn_hlo_set_rows(dn_hlo_value x, dn_hlo_value first, dn_hlo_value rows)
{
    dn_hlo_value operands[2 + DN_HLO_AXES] = {x, rows};
    size_t operand_count = add_corner(operands, 2, first);
    return dn_hlo_operation(x.hlo, "dynamic_update_slice", operands, operand_count, x.shape, "{}");
}

static dn_hlo_shape indexed_shape(dn_hlo_value x, dn_hlo_value index)
{
    size_t outer = dn_shape_rank(index.shape), rank = dn_shape_rank(x.shape);
    assert(rank && outer + rank - 1 <= DN_HLO_AXES);
    dn_hlo_shape shape = index.shape;
    shape.type = x.shape.type;
    for (size_t axis = 1; axis < rank; axis++)
        shape.sizes[outer + axis - 1] = x.shape.sizes[axis];
    return shape;
}

dn_hlo_value dn_hlo_gather(dn_hlo_value x, dn_hlo_value index)
{
    size_t outer = dn_shape_rank(index.shape), rank = dn_shape_rank(x.shape);
    dn_sizes row = dn_sizes_of(x.shape);
    row.sizes[0] = 1;
    return dn_hlo_operation(
        x.hlo, "gather", (dn_hlo_value[]){x, index}, 2, indexed_shape(x, index),
        "{dimension_numbers = #stablehlo.gather<offset_dims = [%s], collapsed_slice_dims = [0], "
        "start_index_map = [0], index_vector_dim = %zu>, slice_sizes = array<i64: %s>}",
        dn_hlo_range_text(outer, rank - 1).text, outer, dn_hlo_list_text(row.sizes, rank).text);
}

dn_hlo_value dn_hlo_scatter(dn_hlo_value x, dn_hlo_value index, dn_hlo_value rows,
                            const char *operation)
{
    assert(dn_shapes_equal(rows.shape, indexed_shape(x, index)));
    size_t outer = dn_shape_rank(index.shape), rank = dn_shape_rank(x.shape);
    dn_hlo_word element = dn_hlo_type_text(DN_SCALAR(x.shape.type));
    char combine[192] = "";
    if (operation)
        snprintf(combine, sizeof combine, "%%both = stablehlo.%s %%old, %%new : %s ", operation,
                 element.text);
    return dn_hlo_operation(
        x.hlo, "scatter", (dn_hlo_value[]){x, index, rows}, 3, x.shape,
        "({ ^bb0(%%old: %s, %%new: %s): %sstablehlo.return %%%s : %s }) "
        "{scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [%s], "
        "inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = %zu>, "
        "unique_indices = true}",
        element.text, element.text, combine, operation ? "both" : "new", element.text,
        dn_hlo_range_text(outer, rank - 1).text, outer);
}

dn_hlo_value dn_hlo_device(dn_hlo *hlo)
{
    return dn_hlo_convert(dn_hlo_operation(hlo, "replica_id", NULL, 0, DN_SCALAR(DN_HLO_U32), "{}"),
                          DN_HLO_I32);
}

static dn_hlo_value exchange(const char *name, dn_hlo_value x, dn_hlo_peers peers,
                             dn_hlo_shape shape, const char *attributes)
{
    dn_buffer *body = &x.hlo->body;
    dn_hlo_value result = dn_hlo_new_value(x.hlo, shape);
    dn_buffer_printf(body, "%%v%u = \"stablehlo.%s\"(%%v%u) {%s, replica_groups = dense<[",
                     result.id, name, x.id, attributes);
    size_t sets = peers.devices / peers.size;
    for (size_t set = 0; set < sets; set++) {
        size_t first = set / peers.stride * peers.stride * peers.size + set % peers.stride;
        for (size_t i = 0; i < peers.size; i++)
            dn_buffer_printf(body, "%s%zu",
                             i     ? ", "
                             : set ? "], ["
                                   : "[",
                             first + i * peers.stride);
    }
    dn_buffer_printf(body, "]]> : tensor<%zux%zuxi64>} : (%s) -> %s\n", sets, peers.size,
                     dn_hlo_type_text(x.shape).text, dn_hlo_type_text(shape).text);
    return result;
}

dn_hlo_value dn_hlo_all_gather(dn_hlo_value x, dn_hlo_peers peers)
{
    dn_hlo_shape shape = x.shape;
    shape.sizes[0] *= (uint32_t)peers.size;
    return peers.size == 1 ? x
                           : exchange("all_gather", x, peers, shape, "all_gather_dim = 0 : i64");
}

dn_hlo_value dn_hlo_all_to_all(dn_hlo_value x, dn_hlo_peers peers)
{
    assert(x.shape.sizes[0] % peers.size == 0);
    char attributes[128];
    snprintf(attributes, sizeof attributes,
             "split_dimension = 0 : i64, concat_dimension = 0 : i64, split_count = %zu : i64",
             peers.size);
    return peers.size == 1 ? x : exchange("all_to_all", x, peers, x.shape, attributes);
}
