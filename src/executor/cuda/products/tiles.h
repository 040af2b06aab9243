/* Chooses a product's tile. No choice changes a bit of any result; only the segments do, and those
 * follow from the matrix's shape. */
#ifndef DUNLIN_EXECUTOR_CUDA_PRODUCTS_TILES_H
#define DUNLIN_EXECUTOR_CUDA_PRODUCTS_TILES_H

#include "executor/cuda/driver/device.h"
#include "executor/cuda/products/arguments.h"

typedef enum {
    DN_TILE_64X8,
    DN_TILE_64X32,
    DN_TILE_128X64,
    DN_TILE_128X128,
    DN_TILE_256X128,
    DN_TILES
} dn_tile_name;

typedef struct {
    size_t rows, tokens, threads;
    size_t residents; /* blocks that are meant to share a multiprocessor */
    double speed;     /* of its arithmetic, beside the widest's */
} dn_tile_shape;

extern const dn_tile_shape dn_tile_shapes[DN_TILES];
extern const char *const dn_tile_names[DN_TILES];
extern const char *const dn_packing_names[DN_TENSOR_PACKINGS];

typedef struct {
    dn_packing packing;
    size_t rows, columns; /* of all parts together */
    size_t tokens;        /* at most; of an expert, about */
    size_t members;       /* experts or heads that are at work, about; otherwise 1 */
    size_t segments;
    size_t tile_tokens; /* that the tile must have; 0: any */
} dn_product_shape;

typedef struct {
    dn_tile_name tile;
    bool splits;
    size_t stages, ahead;
} dn_tile_choice;

/* For the products of a packing and shape, up to so many tokens. A size of 0 stands for any. */
typedef struct {
    dn_packing packing;
    size_t rows, columns, tokens;
    dn_tile_choice choice;
} dn_tile_rule;

typedef struct {
    /* Depth is split until about so many strips are at work, for weights of 4, 8 and 16 bits. */
    size_t busy_strips[3];
    size_t least_segment_columns;
    size_t fused_tokens;       /* up to which a product's end does the next norm's work */
    size_t expert_tile_tokens; /* 0: by how many an expert gets */
    dn_tile_rule *rules;       /* the first that applies and fits the card holds */
    size_t rule_count;
} dn_cuda_tuning;

/* The defaults, under what the JSON file that DUNLIN_CUDA_TILES names says. Free it also after a
 * failure. */
dunlin_status dn_cuda_tuning_load(dn_cuda_tuning *tuning, dunlin_error *error);
void dn_cuda_tuning_free(dn_cuda_tuning *tuning);

/* `rows` are all that one token meets in the launch. */
size_t dn_segments_for(const dn_cuda_tuning *tuning, dn_packing packing, size_t rows,
                       size_t columns);

size_t dn_tile_shared_bytes(dn_packing packing, dn_tile_name tile, size_t stages);
/* Whether there is such a kernel, and the card has room for it. */
bool dn_tile_fits(const dn_cuda_device *device, dn_packing packing, dn_tile_name tile,
                  size_t stages);
/* A tile that fits, with the stages that suit it. */
dn_tile_choice dn_tile_filled(const dn_cuda_device *device, const dn_product_shape *shape,
                              dn_tile_name name, bool splits);
dn_tile_choice dn_choose_tile(const dn_cuda_tuning *tuning, const dn_cuda_device *device,
                              const dn_product_shape *shape);

/* For experts that get about `tokens` each, and have the packings whose bits are set. */
size_t dn_expert_tile_tokens(const dn_cuda_tuning *tuning, const dn_cuda_device *device,
                             unsigned packings, size_t tokens);

#endif
