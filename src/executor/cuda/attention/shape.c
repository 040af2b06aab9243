#include "executor/cuda/attention/shape.h"

_Static_assert((int)DN_CUDA_PAGE_KEYS == (int)DN_PAGE_TOKENS, "kernels know the size of a page");

enum {
    WARP = 32,
    WIDEST_HEAD = 4096,          /* of which the plain kernel's sums fit in shared memory */
    RESERVED_SHARED_BYTES = 1024 /* by the driver, for each block */
};

typedef struct {
    const char *kernel;
    size_t key_dims, value_dims, tiles, sharers, stages, blocks;
} compiled_form;

#define DESCRIBE(name, ...) {#name, __VA_ARGS__},
static const compiled_form COMPILED[] = {DN_CUDA_ATTENTION_FORMS(DESCRIBE)};
static const compiled_form CRAMPED[] = {DN_CUDA_CRAMPED_FORM(DESCRIBE)};
static const compiled_form GATHERING[] = {DN_CUDA_GATHERING_FORMS(DESCRIBE)};

static size_t head_rows(const dn_cuda_attention_shape *shape)
{
    return dn_cuda_head_rows(&(dn_cuda_cache){.is_latent = shape->is_latent});
}

/* None if the card has too little shared memory for it. */
static dn_cuda_attention_form fit(const compiled_form *form, const dn_cuda_attention_shape *shape,
                                  const dn_cuda_device *device)
{
    size_t rows = form->tiles * DN_CUDA_TILE_ROWS, threads = form->tiles * form->sharers * WARP;
    size_t row_bytes = 2 * form->key_dims + DN_CUDA_ROW_PADDING_BYTES;
    size_t shared = rows * row_bytes + (form->sharers > 1) * form->tiles * DN_CUDA_SCORES_BYTES +
                    form->stages * (DN_CUDA_SCALES_BYTES + head_rows(shape) * row_bytes);
    size_t fitting =
        (device->shared_bytes + RESERVED_SHARED_BYTES) / (shared + RESERVED_SHARED_BYTES);
    size_t blocks = device->multiprocessors * dn_min(form->blocks, fitting);
    if (!blocks)
        return (dn_cuda_attention_form){0};
    size_t totals = (rows * form->value_dims + threads * DN_CUDA_STATE_TAIL) * sizeof(float);
    return (dn_cuda_attention_form){
        form->kernel, {{blocks}, threads, shared, .overlaps = true}, rows, blocks * totals};
}

/* The narrow form of the smallest size that will do, which the wide one follows, or NULL. */
static const compiled_form *find_size(const compiled_form *forms, size_t count, size_t key_dims,
                                      size_t value_dims, bool is_latent)
{
    for (const compiled_form *form = forms; form < forms + count; form += 2)
        if (key_dims <= form->key_dims && value_dims <= form->value_dims &&
            (form->key_dims == form->value_dims || is_latent))
            return form;
    return NULL;
}

static void choose_forms(dn_cuda_attention_shape *shape, const dn_cuda_device *device)
{
    size_t key_dims = shape->key_dims, value_dims = shape->value_dims;
    if (shape->chosen) {
        const compiled_form *gathering =
            find_size(GATHERING, DN_COUNT(GATHERING), key_dims, value_dims, true);
        if (!gathering)
            return;
        shape->forms[DN_CUDA_GATHERED_NARROW] = fit(&gathering[0], shape, device);
        shape->forms[DN_CUDA_GATHERED_WIDE] = fit(&gathering[1], shape, device);
        key_dims = gathering->key_dims;
        value_dims = gathering->value_dims;
    }
    const compiled_form *form =
        find_size(COMPILED, DN_COUNT(COMPILED), key_dims, value_dims, shape->is_latent);
    if (!form)
        return;
    shape->forms[DN_CUDA_NARROW] = fit(&form[0], shape, device);
    shape->forms[DN_CUDA_WIDE] = fit(&form[1], shape, device);
    if (dn_cuda_attends_plainly(shape) && form->key_dims == CRAMPED->key_dims)
        shape->forms[DN_CUDA_NARROW] = fit(CRAMPED, shape, device);
    shape->row_dims = form->key_dims;
    shape->state_bytes = (form->value_dims + DN_CUDA_STATE_TAIL) * sizeof(float);
}

static dn_cuda_attention_shape sizes_of(const dn_model *model, const dn_model_block *block)
{
    if (block->kind == DN_ATTENTION_BLOCK) {
        const dn_attention_block *heads = &block->attention;
        dn_cuda_window window = {(uint32_t)heads->window, heads->chunked,
                                 heads->sight == DN_SEES_AHEAD};
        return (dn_cuda_attention_shape){
            heads->heads, heads->kv_heads, heads->head_dim, heads->head_dim,
            heads->sight == DN_SEES_OWN_SPAN ? (dn_cuda_window){.is_own_span = true} : window};
    }
    const dn_latent_block *latent = &block->latent;
    return (dn_cuda_attention_shape){latent->heads,
                                     1,
                                     latent->rank + model->ropes[latent->rope].dims,
                                     latent->rank,
                                     .chosen = latent->indexer.chosen,
                                     .is_latent = true};
}

dunlin_status dn_cuda_attention_shape_of(const dn_model *model, const dn_model_block *block,
                                         dn_float_type cache_type, dn_float_type operands,
                                         const dn_cuda_device *device,
                                         dn_cuda_attention_shape *shape, dunlin_error *error)
{
    *shape = sizes_of(model, block);
    if (shape->is_latent && block->latent.expanded)
        return dn_fail(error, DUNLIN_ERROR_UNSUPPORTED,
                       "mla is expanded, but the device cuda runs latent attention only absorbed; "
                       "leave mla out, or choose the device cpu");
    if (shape->key_dims > WIDEST_HEAD)
        return dn_fail(error, DUNLIN_ERROR_UNSUPPORTED,
                       "%s makes keys of %zu numbers, but the device cuda takes at most %d; choose "
                       "the device cpu",
                       shape->is_latent ? "kv_lora_rank" : "head_dim", shape->key_dims,
                       WIDEST_HEAD);
    shape->cache_type = cache_type;
    shape->row_dims = dn_round_up(shape->key_dims, 16);
    if (cache_type != DN_F32 && operands != DN_F32)
        choose_forms(shape, device);
    shape->head_bytes = head_rows(shape) * shape->row_dims * dn_float_bytes(cache_type) +
                        (cache_type == DN_I8 ? DN_CUDA_SCALES_BYTES : 0);
    return DUNLIN_OK;
}

bool dn_cuda_same_shape(const dn_cuda_attention_shape *a, const dn_cuda_attention_shape *b)
{
    return a->heads == b->heads && a->kv_heads == b->kv_heads && a->key_dims == b->key_dims &&
           a->value_dims == b->value_dims && a->window.keys == b->window.keys &&
           a->window.chunked == b->window.chunked && a->window.sees_ahead == b->window.sees_ahead &&
           a->window.is_own_span == b->window.is_own_span && a->chosen == b->chosen &&
           a->is_latent == b->is_latent;
}

size_t dn_cuda_token_bytes(const dn_cuda_attention_shape *shape)
{
    size_t row_bytes = shape->key_dims * dn_float_bytes(shape->cache_type) +
                       (shape->cache_type == DN_I8 ? sizeof(float) : 0);
    return shape->kv_heads * head_rows(shape) / DN_PAGE_TOKENS * row_bytes;
}
