#include "executor/pjrt/measure.h"

#include "base/clock.h"
#include "executor/pjrt/arrays.h"

enum { ROUNDS = 4 };
enum { MATRIX, VECTOR, RESULT, ARRAYS };

typedef struct {
    dn_hlo_type type;
    uint32_t rows, columns, tokens;
} product;

static dn_hlo_shape matrix_of(product sizes)
{
    return DN_SHAPE(sizes.type, sizes.rows, sizes.columns);
}

static dn_hlo_shape inputs_of(product sizes)
{
    return DN_SHAPE(sizes.type, sizes.tokens, sizes.columns);
}

/* Untouched memory would be one page, read again and again. */
static char *write_operands(product sizes)
{
    dn_hlo hlo = {0};
    dn_hlo_result(dn_hlo_full(&hlo, matrix_of(sizes), 1));
    dn_hlo_result(dn_hlo_full(&hlo, inputs_of(sizes), 1));
    return dn_hlo_finish(&hlo);
}

static char *write_product(product sizes)
{
    dn_hlo hlo = {0};
    dn_hlo_value matrix = dn_hlo_argument(&hlo, matrix_of(sizes));
    dn_hlo_result(dn_hlo_einsum("tc,rc->tr", dn_hlo_argument(&hlo, inputs_of(sizes)), matrix));
    return dn_hlo_finish(&hlo);
}

static dunlin_status run_and_wait(dn_arrays *arrays, const dn_pjrt_program *program,
                                  dn_pass_call call, dunlin_error *error)
{
    dn_built_pass pass = {{.calls = &call, .call_count = 1}, &program};
    DN_TRY(dn_arrays_run(arrays, &pass, NULL, error));
    for (size_t device = 0; device < arrays->client->device_count; device++)
        DN_TRY(dn_pjrt_await_buffer(arrays->client, *dn_array_on(arrays, device, call.results[0]),
                                    error));
    return DUNLIN_OK;
}

static dunlin_status time_product(dn_arrays *arrays, product sizes, double *seconds,
                                  dunlin_error *error)
{
    const dn_pjrt_program *filling, *multiplying;
    dn_programs *programs = arrays->programs;
    DN_TRY(dn_programs_add(programs, write_operands(sizes), DN_ON_ALL_DEVICES, &filling, error));
    DN_TRY(dn_programs_add(programs, write_product(sizes), DN_ON_ALL_DEVICES, &multiplying, error));
    DN_TRY(dn_programs_build(programs, error));
    dn_array operands[] = {MATRIX, VECTOR}, result = RESULT;
    DN_TRY(run_and_wait(arrays, filling, (dn_pass_call){.results = operands, .result_count = 2},
                        error));
    *seconds = INFINITY;
    for (size_t round = 0; round < ROUNDS; round++) {
        double start = dn_now();
        DN_TRY(
            run_and_wait(arrays, multiplying, (dn_pass_call){0, operands, &result, 2, 1}, error));
        *seconds = fmin(*seconds, dn_now() - start);
    }
    return DUNLIN_OK;
}

dunlin_status dn_pjrt_measure(dn_programs *programs, dn_device_limits *limits, dunlin_error *error)
{
    bool is_host = programs->client->platform == DN_PJRT_CPU;
    product read = {DN_HLO_F32, is_host ? 16384 : 65536, 4096, 1};
    product square = is_host ? (product){DN_HLO_F32, 1024, 1024, 1024}
                             : (product){DN_HLO_BF16, 8192, 8192, 8192};
    double read_s, square_s;
    dn_arrays arrays;
    dunlin_status status = dn_arrays_open(programs, ARRAYS, &arrays, error);
    if (status == DUNLIN_OK)
        status = time_product(&arrays, read, &read_s, error);
    if (status == DUNLIN_OK)
        status = time_product(&arrays, square, &square_s, error);
    dn_arrays_close(&arrays);
    DN_TRY(status);
    double devices = (double)programs->client->device_count;
    limits->bytes_per_s = devices * (double)dn_shape_bytes(matrix_of(read)) / read_s;
    limits->flops_per_s = devices * 2 * square.rows * square.columns * square.tokens / square_s;
    return DUNLIN_OK;
}
