/* What devices exchange. XLA's all-reduce chooses its order of summing by the size of the message,
 * so the collectives here only move rows. */
#include "executor/pjrt/graph/blocks/blocks.h"

/* With fewer rows, one exchange of everything is quicker than two of a share. */
enum { LEAST_SHARED_ROWS = 32 };

dn_hlo_peers dn_slice_peers(const dn_trace *trace)
{
    const dn_pjrt_graph *graph = trace->graph;
    return (dn_hlo_peers){graph->devices, trace->own->shards ? graph->setup.mesh.slices : 1, 1};
}

dn_hlo_peers dn_replica_peers(const dn_trace *trace)
{
    const dn_mesh *mesh = &trace->graph->setup.mesh;
    return (dn_hlo_peers){trace->graph->devices, trace->own->shards ? mesh->replicas : 1,
                          mesh->slices};
}

dn_hlo_value dn_emit_own_number(dn_trace *trace, const int32_t *for_each_device)
{
    size_t devices = trace->graph->devices, alike = 1;
    while (alike < devices && for_each_device[alike] == for_each_device[0])
        alike++;
    if (alike == devices)
        return dn_hlo_full(&trace->hlo, DN_SCALAR(DN_HLO_I32), for_each_device[0]);
    dn_hlo_value all = dn_hlo_constant(&trace->hlo, DN_SHAPE(DN_HLO_I32, devices), for_each_device);
    return dn_hlo_at(dn_hlo_rows(all, dn_hlo_device(&trace->hlo), 1), 0, 0);
}

static dn_hlo_value add_parts(dn_hlo_value parts, size_t count)
{
    size_t rows = parts.shape.sizes[0] / count;
    dn_hlo_value sum = dn_hlo_slice(parts, 0, 0, rows);
    for (size_t part = 1; part < count; part++)
        sum = dn_hlo_add(sum, dn_hlo_slice(parts, 0, part * rows, rows));
    return sum;
}

dn_hlo_value dn_emit_shared_sum(dn_hlo_value x_TD, dn_hlo_peers peers)
{
    return add_parts(dn_hlo_all_to_all(x_TD, peers), peers.size);
}

dn_hlo_value dn_emit_sum(dn_hlo_value x_TD, dn_hlo_peers peers)
{
    size_t T = x_TD.shape.sizes[0];
    if (T < LEAST_SHARED_ROWS || peers.size <= 2)
        return add_parts(dn_hlo_all_gather(x_TD, peers), peers.size);
    dn_hlo_value share =
        dn_emit_shared_sum(dn_hlo_pad(x_TD, 0, dn_round_up(T, peers.size), 0), peers);
    return dn_hlo_slice(dn_hlo_all_gather(share, peers), 0, 0, T);
}

static bool splits_tokens(const dn_trace *trace)
{
    return trace->graph->setup.mesh.splits_tokens && dn_slice_peers(trace).size > 1;
}

size_t dn_stream_rows(const dn_trace *trace)
{
    return trace->map.rows / (splits_tokens(trace) ? dn_slice_peers(trace).size : 1);
}

dn_hlo_value dn_emit_split(dn_trace *trace, dn_hlo_value x_TD)
{
    if (!splits_tokens(trace))
        return x_TD;
    size_t rows = dn_stream_rows(trace), slices = dn_slice_peers(trace).size;
    dn_hlo_value slice = dn_hlo_with("remainder", dn_hlo_device(&trace->hlo), (double)slices);
    return dn_hlo_rows(x_TD, dn_hlo_with("multiply", slice, (double)rows), rows);
}

dn_hlo_value dn_emit_whole(const dn_trace *trace, dn_hlo_value stream)
{
    return splits_tokens(trace) ? dn_hlo_all_gather(stream, dn_slice_peers(trace)) : stream;
}

dn_hlo_value dn_emit_stream_sum(const dn_trace *trace, dn_hlo_value partial_TD)
{
    dn_hlo_peers slices = dn_slice_peers(trace);
    return splits_tokens(trace) ? dn_emit_shared_sum(partial_TD, slices)
                                : dn_emit_sum(partial_TD, slices);
}
