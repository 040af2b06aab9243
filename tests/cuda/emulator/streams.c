#include "emulator/streams.h"

#include "base/clock.h"
#include "emulator/grid.h"
#include "emulator/memory.h"

#include <stdlib.h>

typedef struct stream stream;

typedef struct {
    stream *stream; /* NULL once its last record is reached */
    size_t position;
    bool is_timed, is_recorded, was_asked;
    double time;
} event;

typedef struct work {
    struct work *next;
    enum { LAUNCH, COPY, FILL, RECORD, GRAPH_EDGE } kind;
    void *to;
    const void *from;
    size_t bytes; /* of a copy, a fill or the arguments */
    int byte;
    event *event;
    emu_launch launch;
    _Alignas(16) char arguments[];
} work;

typedef struct {
    work *first, *last;
} work_list;

struct stream {
    stream *next;
    emu_context *context;
    work_list queue, captured;
    size_t queued, done;
    bool is_spoiled;
    uint32_t oldest_running; /* the first launch that the next may overlap, or 0 */
};

static stream *streams;
static _Thread_local stream *capturing;

static void append(work_list *list, const work *item, const void *arguments)
{
    size_t extra = arguments && item->kind == LAUNCH ? item->bytes : 0;
    work *copy = emu_allocate(sizeof *copy + extra);
    *copy = *item;
    copy->next = NULL;
    if (extra)
        memcpy(copy->arguments, arguments, extra);
    *(list->first ? &list->last->next : &list->first) = copy;
    list->last = copy;
}

static void drop_first(work_list *list)
{
    work *gone = list->first;
    list->first = gone->next;
    free(gone);
}

static void run(stream *s, const work *item)
{
    if (item->kind == LAUNCH) {
        s->context->fault = emu_run_grid(&item->launch, item->arguments, &s->oldest_running);
        return;
    }
    s->oldest_running = 0;
    if (item->kind != COPY && item->kind != FILL)
        return;
    emu_touch(item->to, item->bytes);
    if (item->kind == FILL) {
        memset(item->to, item->byte, item->bytes);
    } else {
        emu_touch(item->from, item->bytes);
        memcpy(item->to, item->from, item->bytes);
    }
}

static int run_until(stream *s, size_t position)
{
    if (s->done >= position)
        return s->context->fault;
    emu_expose_device_memory(true);
    while (s->done < position) {
        const work *item = s->queue.first;
        s->done++;
        if (item->kind == RECORD && item->event->position == s->done) {
            item->event->stream = NULL;
            item->event->time = dn_now();
        }
        if (!s->context->fault)
            run(s, item);
        drop_first(&s->queue);
    }
    emu_expose_device_memory(false);
    return s->context->fault;
}

void emu_finish_streams(void)
{
    for (stream *s = streams; s; s = s->next)
        if (s->context == emu_current)
            run_until(s, s->queued);
}

bool emu_forbid_in_capture(const char *call)
{
    if (!capturing)
        return false;
    capturing->is_spoiled = true;
    return emu_refuse(true, "%s during a capture", call);
}

static void enqueue(stream *s, const work *item, const void *arguments)
{
    if (item->kind == LAUNCH)
        emu_trace("launch %s %u %u %u", item->launch.kernel->name, item->launch.blocks[0],
                  item->launch.blocks[1], item->launch.blocks[2]);
    else if (item->kind == COPY || item->kind == FILL)
        emu_trace("%s %zu", item->kind == COPY ? "copy" : "fill", item->bytes);
    append(&s->queue, item, arguments);
    s->queued++;
}

static int submit(stream *s, const work *item, const void *arguments)
{
    if (!s || s->context != emu_current)
        return emu_refuse(EMU_INVALID_VALUE, "work for no stream of the current context");
    if (s == capturing) {
        append(&s->captured, item, arguments);
        return DN_CUDA_SUCCESS;
    }
    enqueue(s, item, arguments);
    if (emu.seed % 2)
        run_until(s, s->queued);
    return DN_CUDA_SUCCESS;
}

static int wait_for(stream *s, size_t position, const char *call)
{
    if (emu_forbid_in_capture(call))
        return EMU_CAPTURE_UNSUPPORTED;
    emu_trace("wait %s", call);
    return s ? run_until(s, position) : DN_CUDA_SUCCESS;
}

int cuStreamCreate(void **made, unsigned flags)
{
    EMU_CALL(EMU_NEEDS_CONTEXT);
    if (flags > DN_CU_STREAM_NON_BLOCKING)
        return EMU_INVALID_VALUE;
    stream *s = emu_allocate(sizeof *s);
    *s = (stream){.next = streams, .context = emu_current};
    *made = streams = s;
    return DN_CUDA_SUCCESS;
}

int cuStreamDestroy_v2(void *handle)
{
    EMU_CALL(EMU_FREES);
    stream **link = &streams, *s = handle;
    run_until(s, s->queued);
    while (*link != s)
        link = &(*link)->next;
    *link = s->next;
    free(s);
    return DN_CUDA_SUCCESS;
}

int cuStreamSynchronize(void *handle)
{
    EMU_CALL(EMU_NEEDS_CONTEXT);
    stream *s = handle;
    return wait_for(s, s->queued, "stream");
}

static void *pointer_to(dn_cuda_address address)
{
    return (void *)address; // NOLINT(performance-no-int-to-ptr)
}

static int check_range(const void *address, size_t bytes)
{
    if (emu_is_allocated(address, bytes))
        return DN_CUDA_SUCCESS;
    return emu_refuse(EMU_INVALID_VALUE, "a copy or fill of %zu bytes of the device at %s", bytes,
                      emu_describe_address(address));
}

static int copy_with_host(stream *s, const work *item, const void *device, const void *host)
{
    if (check_range(device, item->bytes))
        return EMU_INVALID_VALUE;
    if (emu_is_pinned(host, item->bytes))
        return submit(s, item, NULL);
    if (emu_is_pinned(host, 1) || emu_in_device_range(host))
        return emu_refuse(EMU_INVALID_VALUE, "a copy of %zu bytes of the host at %s", item->bytes,
                          emu_describe_address(host));
    if (emu_forbid_in_capture("a copy of pageable memory"))
        return EMU_CAPTURE_UNSUPPORTED;
    int result = submit(s, item, NULL);
    return result ? result : wait_for(s, s->queued, "pageable");
}

int cuMemcpyHtoDAsync_v2(dn_cuda_address to, const void *from, size_t bytes, void *handle)
{
    EMU_CALL(EMU_NEEDS_CONTEXT);
    work item = {.kind = COPY, .to = pointer_to(to), .from = from, .bytes = bytes};
    return copy_with_host(handle, &item, item.to, from);
}

int cuMemcpyDtoHAsync_v2(void *to, dn_cuda_address from, size_t bytes, void *handle)
{
    EMU_CALL(EMU_NEEDS_CONTEXT);
    work item = {.kind = COPY, .to = to, .from = pointer_to(from), .bytes = bytes};
    return copy_with_host(handle, &item, item.from, to);
}

int cuMemcpyDtoDAsync_v2(dn_cuda_address to, dn_cuda_address from, size_t bytes, void *handle)
{
    EMU_CALL(EMU_NEEDS_CONTEXT);
    work item = {.kind = COPY, .to = pointer_to(to), .from = pointer_to(from), .bytes = bytes};
    if (check_range(item.to, bytes) || check_range(item.from, bytes))
        return EMU_INVALID_VALUE;
    if (to < from + bytes && from < to + bytes)
        return emu_refuse(EMU_INVALID_VALUE, "a copy overlaps its source");
    return submit(handle, &item, NULL);
}

int cuMemsetD8Async(dn_cuda_address to, unsigned char byte, size_t bytes, void *handle)
{
    EMU_CALL(EMU_NEEDS_CONTEXT);
    work item = {.kind = FILL, .to = pointer_to(to), .byte = byte, .bytes = bytes};
    return check_range(item.to, bytes) ? EMU_INVALID_VALUE : submit(handle, &item, NULL);
}

int cuLaunchKernelEx(const dn_cuda_launch_config *config, void *function, void **arguments,
                     void **extra)
{
    EMU_CALL(EMU_NEEDS_CONTEXT);
    work item = {.kind = LAUNCH};
    if (extra || !emu_accept_launch(config, function, &item.launch))
        return EMU_INVALID_VALUE;
    item.bytes = item.launch.kernel->argument_bytes;
    return submit(config->stream, &item, arguments[0]);
}

int cuEventCreate(void **made, unsigned flags)
{
    EMU_CALL(EMU_NEEDS_CONTEXT);
    event *e = *made = emu_allocate(sizeof *e);
    e->is_timed = !(flags & DN_CU_EVENT_DISABLE_TIMING);
    return DN_CUDA_SUCCESS;
}

int cuEventDestroy_v2(void *handle)
{
    EMU_CALL(EMU_FREES);
    emu_finish_streams();
    free(handle);
    return DN_CUDA_SUCCESS;
}

/* A driver would take a captured record, but the host could never wait for it. */
int cuEventRecord(void *handle, void *in_stream)
{
    EMU_CALL(EMU_NEEDS_CONTEXT);
    if (emu_forbid_in_capture("cuEventRecord"))
        return EMU_CAPTURE_UNSUPPORTED;
    event *e = handle;
    e->stream = in_stream;
    e->position = e->stream->queued + 1;
    e->is_recorded = true;
    e->was_asked = false;
    return submit(in_stream, &(work){.kind = RECORD, .event = e}, NULL);
}

int cuEventSynchronize(void *handle)
{
    EMU_CALL(EMU_NEEDS_CONTEXT);
    const event *e = handle;
    return wait_for(e->stream, e->position, "event");
}

/* Work that runs late is not ready at the first question, and runs at the second. */
int cuEventQuery(void *handle)
{
    EMU_CALL(EMU_NEEDS_CONTEXT);
    event *e = handle;
    if (!e->stream || e->was_asked)
        return wait_for(e->stream, e->position, "event");
    e->was_asked = true;
    return DN_CUDA_ERROR_NOT_READY;
}

int cuEventElapsedTime(float *milliseconds, void *start, void *end)
{
    EMU_CALL(EMU_NEEDS_CONTEXT);
    const event *a = start, *b = end;
    if (!a->is_timed || !b->is_timed || !a->is_recorded || !b->is_recorded)
        return emu_refuse(EMU_INVALID_VALUE, "the time of an event that has none");
    *milliseconds = (float)((b->time - a->time) * 1e3);
    return a->stream || b->stream ? DN_CUDA_ERROR_NOT_READY : DN_CUDA_SUCCESS;
}

int cuStreamBeginCapture_v2(void *handle, int mode)
{
    EMU_CALL(EMU_NEEDS_CONTEXT);
    if (emu_forbid_in_capture("cuStreamBeginCapture") || mode > DN_CU_STREAM_CAPTURE_MODE_RELAXED)
        return EMU_CAPTURE_UNSUPPORTED;
    emu_trace("capture");
    capturing = handle;
    capturing->is_spoiled = false;
    return DN_CUDA_SUCCESS;
}

static int destroy_graph(work_list *graph)
{
    while (graph->first)
        drop_first(graph);
    free(graph);
    return DN_CUDA_SUCCESS;
}

int cuStreamEndCapture(void *handle, void **made)
{
    EMU_CALL(EMU_FREES);
    stream *s = handle;
    if (s != capturing)
        return emu_refuse(EMU_INVALID_VALUE, "the end of a capture that this thread did not begin");
    capturing = NULL;
    work_list *graph = emu_allocate(sizeof *graph);
    *graph = s->captured;
    s->captured = (work_list){0};
    *made = s->is_spoiled ? NULL : graph;
    if (s->is_spoiled)
        destroy_graph(graph);
    return s->is_spoiled ? EMU_CAPTURE_UNSUPPORTED : DN_CUDA_SUCCESS;
}

int cuGraphInstantiateWithFlags(void **executable, void *graph, unsigned long long flags)
{
    EMU_CALL(EMU_NEEDS_CONTEXT);
    if (flags)
        return EMU_INVALID_VALUE;
    *executable = emu_allocate(sizeof(work_list));
    for (const work *item = ((work_list *)graph)->first; item; item = item->next)
        append(*executable, item, item->arguments);
    return DN_CUDA_SUCCESS;
}

int cuGraphDestroy(void *graph)
{
    EMU_CALL(EMU_FREES);
    return destroy_graph(graph);
}

int cuGraphExecDestroy(void *executable)
{
    return cuGraphDestroy(executable);
}

int cuGraphLaunch(void *executable, void *handle)
{
    EMU_CALL(EMU_NEEDS_CONTEXT);
    if (emu_forbid_in_capture("cuGraphLaunch"))
        return EMU_CAPTURE_UNSUPPORTED;
    emu_trace("replay");
    const work edge = {.kind = GRAPH_EDGE};
    enqueue(handle, &edge, NULL);
    for (const work *item = ((work_list *)executable)->first; item; item = item->next)
        enqueue(handle, item, item->arguments);
    return submit(handle, &edge, NULL);
}
