#include "executor/cuda/products/tiles.h"

#include "base/file.h"
#include "base/json.h"

#include <math.h>
#include <stdlib.h>

enum {
    RESERVED_BYTES = 1024, /* of shared memory, by the driver, for each block */
    NARROW_TOKENS = 32,    /* up to which reading the weights is all that counts */
    /* What a block's start and end cost, and its share in a split, in columns of work. */
    BLOCK_COST = 256,
    SPLIT_COST = 256
};

const dn_tile_shape dn_tile_shapes[DN_TILES] = {
    {DN_PLAIN_ROWS, DN_PLAIN_TOKENS, DN_PLAIN_THREADS, 4, 0.1},
    {64, 32, 128, 4, 0.35},
    {128, 64, 128, 2, 0.65},
    {128, 128, 128, 2, 0.85},
    {256, 128, 256, 1, 1},
};
const char *const dn_tile_names[DN_TILES] = {"64x8", "64x32", "128x64", "128x128", "256x128"};
const char *const dn_packing_names[DN_TENSOR_PACKINGS] = {
    "bf16",       "f16",     "fp8",          "fine_fp8", "bytes",
    "fine_bytes", "nibbles", "fine_nibbles", "levels",   "fp4"};

static size_t size_field(dn_fields *fields, const char *key, size_t fallback, int64_t least,
                         int64_t most)
{
    return (size_t)dn_field_integer(fields, key, (int64_t)fallback, least, most);
}

static dunlin_status read_rule(json_object *object, dn_tile_rule *rule, dunlin_error *error)
{
    dn_fields fields = {object, error};
    dn_field_require(&fields, "packing");
    dn_field_require(&fields, "tile");
    dn_field_require(&fields, "stages");
    rule->packing = dn_field_choice(&fields, "packing", 0, dn_packing_names, DN_TENSOR_PACKINGS);
    rule->rows = size_field(&fields, "rows", 0, 0, INT32_MAX);
    rule->columns = size_field(&fields, "columns", 0, 0, INT32_MAX);
    rule->tokens = size_field(&fields, "tokens", 0, 0, INT32_MAX);
    rule->choice.tile = dn_field_choice(&fields, "tile", 0, dn_tile_names, DN_TILES);
    rule->choice.splits = dn_field_bool(&fields, "splits", false);
    rule->choice.stages = size_field(&fields, "stages", 2, 2, DN_MOST_STAGES);
    rule->choice.ahead = size_field(&fields, "ahead", 0, 0, INT16_MAX);
    return fields.status;
}

static dunlin_status read_tuning(json_object *object, dn_cuda_tuning *tuning, dunlin_error *error)
{
    static const char *const strips[] = {"busy_strips_4", "busy_strips_8", "busy_strips_16"};
    dn_fields fields = {object, error};
    for (size_t i = 0; i < DN_COUNT(strips); i++)
        tuning->busy_strips[i] = size_field(&fields, strips[i], tuning->busy_strips[i], 1, 4096);
    tuning->least_segment_columns =
        size_field(&fields, "least_segment_columns", tuning->least_segment_columns, 1, INT32_MAX);
    tuning->fused_tokens = size_field(&fields, "fused_tokens", tuning->fused_tokens, 0, 256);
    tuning->expert_tile_tokens = size_field(&fields, "expert_tile_tokens", 0, 0, 128);
    json_object *rules = dn_field_array(&fields, "products");
    DN_TRY(fields.status);
    tuning->rules = calloc(dn_json_length(rules) + 1, sizeof *tuning->rules);
    if (!tuning->rules)
        return dn_fail_memory(error);
    for (size_t i = 0; i < dn_json_length(rules); i++)
        DN_TRY(read_rule(json_object_array_get_idx(rules, i), &tuning->rules[tuning->rule_count++],
                         error));
    return DUNLIN_OK;
}

dunlin_status dn_cuda_tuning_load(dn_cuda_tuning *tuning, dunlin_error *error)
{
    /* Narrower codes take more instructions for a byte, and so need more warps. */
    *tuning = (dn_cuda_tuning){.busy_strips = {1536, 1024, 384},
                               .least_segment_columns = 512,
                               .fused_tokens = NARROW_TOKENS};
    const char *path = getenv("DUNLIN_CUDA_TILES");
    if (!path || !*path)
        return DUNLIN_OK;
    dn_buffer text = {0};
    json_object *object = NULL;
    dunlin_status status = dn_read_text(path, DN_JSON_MAX_FILE_BYTES, &text, error);
    if (status == DUNLIN_OK)
        status = dn_json_parse(text.data, text.length, path, &object, error);
    if (status == DUNLIN_OK)
        status = read_tuning(object, tuning, error);
    if (status != DUNLIN_OK)
        dn_error_prefix(error, "DUNLIN_CUDA_TILES");
    json_object_put(object);
    dn_buffer_free(&text);
    return status;
}

void dn_cuda_tuning_free(dn_cuda_tuning *tuning)
{
    free(tuning->rules);
}

size_t dn_segments_for(const dn_cuda_tuning *tuning, dn_packing packing, size_t rows,
                       size_t columns)
{
    if (packing >= DN_TENSOR_PACKINGS)
        return 1;
    size_t strips = dn_divide_up(rows, DN_STRIP_ROWS);
    size_t wanted = (tuning->busy_strips[DN_PACKINGS[packing].bits / 8] + strips / 2) / strips;
    return dn_max(dn_min(dn_min(wanted, DN_MOST_SEGMENTS), columns / tuning->least_segment_columns),
                  1);
}

static size_t slab_bytes(dn_packing packing)
{
    return (size_t)(DN_PACKINGS[packing].slab_columns * DN_PACKINGS[packing].bits / 8);
}

static size_t stage_bytes(dn_packing packing, const dn_tile_shape *tile)
{
    const dn_packing_traits *traits = &DN_PACKINGS[packing];
    size_t scales =
        (size_t)(traits->slab_columns / traits->scale_columns) * (size_t)traits->scale_bytes;
    return tile->tokens * (size_t)traits->slab_columns * 2 +
           tile->rows * (slab_bytes(packing) + scales);
}

size_t dn_tile_shared_bytes(dn_packing packing, dn_tile_name tile, size_t stages)
{
    const dn_tile_shape *shape = &dn_tile_shapes[tile];
    size_t sums = shape->tokens * (shape->rows + DN_SUM_PADDING) * sizeof(float);
    return dn_tile_header_bytes((uint32_t)shape->rows, (uint32_t)shape->tokens) +
           dn_max(sums, packing == DN_PACKED_PLAIN ? 0 : stages * stage_bytes(packing, shape));
}

bool dn_tile_fits(const dn_cuda_device *device, dn_packing packing, dn_tile_name tile,
                  size_t stages)
{
    bool is_rare = packing == DN_PACKED_FINE_FP8 || packing == DN_PACKED_FINE_BYTES;
    bool exists = packing == DN_PACKED_PLAIN ? tile == DN_TILE_64X8
                  : is_rare                  ? tile <= DN_TILE_64X32
                                             : tile != DN_TILE_128X128 || packing == DN_PACKED_BF16;
    return exists && dn_tile_shared_bytes(packing, tile, stages) <= device->shared_bytes;
}

static size_t blocks_for(const dn_product_shape *shape, const dn_tile_shape *tile, bool splits)
{
    return dn_divide_up(shape->rows, tile->rows) * dn_divide_up(shape->tokens, tile->tokens) *
           shape->members * (splits ? shape->segments : 1);
}

dn_tile_choice dn_tile_filled(const dn_cuda_device *device, const dn_product_shape *shape,
                              dn_tile_name name, bool splits)
{
    const dn_tile_shape *tile = &dn_tile_shapes[name];
    size_t blocks = blocks_for(shape, tile, splits);
    size_t sharers = dn_min(dn_divide_up(blocks, device->multiprocessors), tile->residents);
    /* Narrow tiles leave half of the room to the next kernel's first loads. */
    bool is_narrow = tile->tokens <= NARROW_TOKENS;
    size_t room = (device->shared_bytes + RESERVED_BYTES) / sharers / (is_narrow ? 2 : 1);
    size_t slabs = dn_divide_up(shape->columns, (size_t)DN_PACKINGS[shape->packing].slab_columns *
                                                    (splits ? shape->segments : 1));
    dn_tile_choice choice = {name, splits, .stages = 2};
    while (
        choice.stages < dn_min(DN_MOST_STAGES, slabs + 1) &&
        (dn_tile_shared_bytes(shape->packing, name, choice.stages + 1) + RESERVED_BYTES <= room ||
         (choice.stages == 2 && dn_tile_fits(device, shape->packing, name, 3))))
        choice.stages++;
    if (is_narrow && blocks <= device->multiprocessors * tile->residents)
        choice.ahead = device->l2_bytes / 4 / (blocks * tile->rows * slab_bytes(shape->packing));
    return choice;
}

/* The time of the busiest multiprocessor, in no unit. */
static double cost_of(const dn_cuda_device *device, const dn_product_shape *shape,
                      const dn_tile_shape *tile, bool splits)
{
    size_t turns = dn_divide_up(blocks_for(shape, tile, splits), device->multiprocessors);
    size_t depth =
        BLOCK_COST + (splits ? shape->columns / shape->segments + SPLIT_COST : shape->columns);
    return (double)(turns * tile->rows * tile->tokens * depth) / tile->speed;
}

static bool suits(const dn_cuda_device *device, const dn_product_shape *shape, dn_tile_name tile,
                  size_t stages)
{
    return (!shape->tile_tokens || dn_tile_shapes[tile].tokens == shape->tile_tokens) &&
           dn_tile_fits(device, shape->packing, tile, stages);
}

static bool applies(const dn_tile_rule *rule, const dn_product_shape *shape)
{
    return rule->packing == shape->packing && (!rule->rows || rule->rows == shape->rows) &&
           (!rule->columns || rule->columns == shape->columns) &&
           (!rule->tokens || shape->tokens <= rule->tokens);
}

dn_tile_choice dn_choose_tile(const dn_cuda_tuning *tuning, const dn_cuda_device *device,
                              const dn_product_shape *shape)
{
    if (shape->packing == DN_PACKED_PLAIN)
        return (dn_tile_choice){DN_TILE_64X8};
    bool may_split = shape->segments > 1;
    for (size_t i = 0; i < tuning->rule_count; i++) {
        dn_tile_choice choice = tuning->rules[i].choice;
        choice.splits &= may_split;
        if (applies(&tuning->rules[i], shape) && suits(device, shape, choice.tile, choice.stages))
            return choice;
    }
    for (dn_tile_name tile = 0; dn_tile_shapes[tile].tokens <= NARROW_TOKENS; tile++)
        if (shape->tokens <= dn_tile_shapes[tile].tokens && suits(device, shape, tile, 2))
            return dn_tile_filled(device, shape, tile, may_split);

    dn_tile_choice best = {0};
    double least = INFINITY;
    for (dn_tile_name tile = 0; tile < DN_TILES; tile++)
        for (int splits = 0; splits <= may_split && suits(device, shape, tile, 2); splits++) {
            double cost = cost_of(device, shape, &dn_tile_shapes[tile], splits);
            if (cost < least) {
                least = cost;
                best = dn_tile_filled(device, shape, tile, splits);
            }
        }
    return best;
}

size_t dn_expert_tile_tokens(const dn_cuda_tuning *tuning, const dn_cuda_device *device,
                             unsigned packings, size_t tokens)
{
    /* Some experts get more than their share, and a second tile reads the weights again. */
    size_t wanted = tuning->expert_tile_tokens ? tuning->expert_tile_tokens : tokens + tokens / 2;
    size_t widest = 0;
    for (dn_tile_name tile = 0; tile < DN_TILES && widest < wanted; tile++) {
        bool fits = true;
        for (dn_packing packing = 0; packing <= DN_PACKED_PLAIN; packing++)
            fits &= !(packings >> packing & 1) || dn_tile_fits(device, packing, tile, 2);
        widest = fits ? dn_tile_shapes[tile].tokens : widest;
    }
    return widest;
}
