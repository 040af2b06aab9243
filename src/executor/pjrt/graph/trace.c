#include "executor/pjrt/graph/trace.h"

#include <stdlib.h>

typedef struct dn_traced_array {
    dn_array array;
    dn_hlo_value argument, result; /* one of them */
    bool in_place;
} traced;

static void note(dn_trace *trace, traced entry)
{
    if (dn_reserve(&trace->arrays, &trace->array_capacity, trace->array_count + 1, sizeof entry))
        trace->arrays[trace->array_count++] = entry;
    else
        trace->failed = true;
}

static dn_hlo_value argument_for(const dn_trace *trace, dn_array array)
{
    for (size_t i = 0; i < trace->array_count; i++)
        if (trace->arrays[i].array == array && trace->arrays[i].argument.hlo)
            return trace->arrays[i].argument;
    return (dn_hlo_value){0};
}

dn_hlo_value dn_trace_read(dn_trace *trace, dn_array array, dn_hlo_shape shape)
{
    for (size_t i = 0; i < trace->array_count; i++)
        if (trace->arrays[i].array == array && trace->arrays[i].in_place)
            return trace->arrays[i].result;
    dn_hlo_value x = argument_for(trace, array);
    if (!x.hlo) {
        x = dn_hlo_argument(&trace->hlo, shape);
        note(trace, (traced){array, .argument = x});
    }
    return x;
}

dn_hlo_value dn_trace_read_lasting(dn_trace *trace, dn_array array)
{
    return dn_trace_read(trace, array, dn_lasting_shape(trace->graph, array));
}

void dn_trace_write(dn_trace *trace, dn_array array, dn_hlo_value x)
{
    note(trace, (traced){array, .result = x});
}

void dn_trace_update(dn_trace *trace, dn_array array, dn_hlo_value x)
{
    note(trace, (traced){array, .result = x, .in_place = true});
}

/* Takes the text, and gives its number. */
static size_t add_program(dn_trace *trace, char *text)
{
    dn_pass *pass = trace->pass;
    size_t program = 0;
    while (text && program < pass->program_count && strcmp(pass->programs[program], text) != 0)
        program++;
    if (text && program < pass->program_count) {
        free(text);
    } else if (text && dn_reserve(&pass->programs, &trace->program_capacity, program + 1,
                                  sizeof *pass->programs)) {
        pass->programs[pass->program_count++] = text;
    } else {
        free(text);
        trace->failed = true;
    }
    return program;
}

void dn_trace_end_call(dn_trace *trace)
{
    dn_pass *pass = trace->pass;
    dn_pass_call call = {
        .arguments = calloc(trace->array_count + 1, sizeof(dn_array)),
        .results = calloc(trace->array_count + 1, sizeof(dn_array)),
    };
    trace->failed |=
        !call.arguments || !call.results ||
        !dn_reserve(&pass->calls, &trace->call_capacity, pass->call_count + 1, sizeof *pass->calls);
    for (size_t i = 0; !trace->failed && i < trace->array_count; i++) {
        const traced *entry = &trace->arrays[i];
        if (entry->argument.hlo) {
            call.arguments[call.argument_count++] = entry->array;
            continue;
        }
        call.results[call.result_count++] = entry->array;
        if (entry->in_place)
            dn_hlo_result_in_place(entry->result, argument_for(trace, entry->array));
        else
            dn_hlo_result(entry->result);
    }
    trace->array_count = 0;
    call.program = add_program(trace, dn_hlo_finish(&trace->hlo));
    if (trace->failed) {
        free(call.arguments);
        free(call.results);
    } else {
        pass->calls[pass->call_count++] = call;
    }
}

void dn_pass_free(dn_pass *pass)
{
    for (size_t i = 0; i < pass->program_count; i++)
        free(pass->programs[i]);
    for (size_t i = 0; i < pass->call_count; i++) {
        free(pass->calls[i].arguments);
        free(pass->calls[i].results);
    }
    free(pass->programs);
    free(pass->calls);
    *pass = (dn_pass){0};
}

dn_hlo_value dn_trace_step(dn_trace *trace, size_t first, size_t count)
{
    dn_hlo_value step =
        dn_trace_read(trace, DN_ARRAY_STEP, DN_SHAPE(DN_HLO_I32, trace->map.length));
    return dn_hlo_slice(step, 0, first, count);
}

dn_hlo_value dn_trace_rows(dn_trace *trace, dn_row_field field)
{
    return dn_trace_step(trace, trace->map.fields[field], trace->map.rows);
}

dn_hlo_value dn_trace_begin_turns(dn_trace *trace, const dn_tiling *tiling, dn_hlo_value *state,
                                  size_t count, dn_hlo_loop *loop)
{
    dn_hlo_value turns = dn_hlo_at(dn_trace_step(trace, tiling->offset, 1), 0, 0);
    dn_hlo_value list = dn_trace_step(trace, tiling->offset + 1, tiling->capacity * tiling->fields);
    list = dn_hlo_reshape(list, DN_SIZES(tiling->capacity, tiling->fields));
    state[0] = dn_hlo_number(turns, 0);
    *loop = dn_hlo_while(state, count);
    dn_hlo_do(dn_hlo_compare(state[0], "LT", turns));
    dn_hlo_value first = dn_hlo_with("multiply", state[0], (double)tiling->lanes);
    state[0] = dn_hlo_with("add", state[0], 1);
    return dn_hlo_rows(list, first, tiling->lanes);
}
