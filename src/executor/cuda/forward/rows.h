/* Launches of the kernels that have a block for each token. */
#ifndef DUNLIN_EXECUTOR_CUDA_FORWARD_ROWS_H
#define DUNLIN_EXECUTOR_CUDA_FORWARD_ROWS_H

#include "executor/cuda/forward/upload.h"

enum { DN_CUDA_WARP = 32 };

static inline void dn_cuda_launch_named(const dn_cuda_decoder *decoder, const char *kernel,
                                        dn_cuda_grid grid, const void *arguments, size_t bytes)
{
    dn_cuda_launch(decoder->cuda, dn_cuda_find_kernel(decoder->cuda, kernel), grid, arguments,
                   bytes);
}

static inline dn_cuda_grid dn_cuda_row_grid(const dn_cuda_decoder *decoder, dn_cuda_tokens tokens)
{
    size_t threads = dn_round_up(dn_divide_up(decoder->model.width, 4), DN_CUDA_WARP);
    return (dn_cuda_grid){{tokens.most}, dn_min(threads, DN_CUDA_ROW_THREADS), .overlaps = true};
}

/* Of rows as wide as the stream. A stride of 0 is that width. */
static inline void dn_cuda_move_rows(const dn_cuda_decoder *decoder, dn_cuda_tokens tokens,
                                     dn_cuda_moving moving)
{
    moving.count = tokens.count;
    moving.columns = moving.from_stride = (uint32_t)decoder->model.width;
    moving.to_stride = moving.to_stride ? moving.to_stride : moving.columns;
    dn_cuda_launch_named(decoder, "dn_move_rows", dn_cuda_row_grid(decoder, tokens), &moving,
                         sizeof moving);
}

static inline dn_cuda_rows dn_cuda_stream(const dn_cuda_decoder *decoder)
{
    return dn_cuda_floats(decoder->stream_TD, decoder->model.width);
}

static inline dn_cuda_input dn_cuda_stream_under(const dn_cuda_decoder *decoder, dn_norm norm)
{
    return (dn_cuda_input){dn_cuda_stream(decoder), decoder->model.width, norm};
}

#endif
