#include "families/shard.h"

#include <stdlib.h>

typedef struct {
    const dn_model *model;
    dn_range heads, kv_heads;
    bool whole_ends;
} shares;

/* What a rank takes of a weight. Products of cut columns are summed over ranks. */
typedef struct {
    enum { ALL, NOTHING, ROWS, COLUMNS } kind;
    size_t parts, index; /* a share of the width, or with 0 parts `range` */
    dn_range range;
    dn_linear *home; /* if it moves within its array */
} portion;

static bool lies_in(const dn_slot *slot, const void *start, size_t bytes, size_t *offset)
{
    const void *target = slot->matrix ? (const void *)slot->matrix : (const void *)slot->vector;
    *offset = (uintptr_t)target - (uintptr_t)start;
    return start && *offset < bytes;
}

static bool belongs_to(const dn_slot *slot, const dn_linear *linear)
{
    return slot->matrix == &linear->matrix || slot->vector == &linear->bias;
}

static portion of_heads(int kind, dn_range heads, size_t width)
{
    return (portion){kind, .range = {heads.first * width, heads.count * width}};
}

static portion of_mlp(const dn_slot *slot, const dn_mlp *mlp, size_t parts, size_t index)
{
    return (portion){belongs_to(slot, &mlp->down) ? COLUMNS : ROWS, parts, index};
}

static portion of_expert(const dn_slot *slot, const dn_shard *shard, size_t offset)
{
    const dn_mesh *mesh = &shard->mesh;
    size_t expert = offset / sizeof(dn_mlp);
    dn_mlp *experts_E = slot->layer->experts_E;
    if (!mesh->whole_experts)
        return of_mlp(slot, &experts_E[expert], mesh->replicas * mesh->slices,
                      mesh->replica * mesh->slices + mesh->slice);
    if (!dn_range_has(shard->experts, expert))
        return (portion){NOTHING};
    dn_mlp *from = &experts_E[expert], *to = &experts_E[expert - shard->experts.first];
    return (portion){ALL, .home = belongs_to(slot, &from->gate) ? &to->gate
                                  : belongs_to(slot, &from->up) ? &to->up
                                                                : &to->down};
}

static portion of_attention(const dn_slot *slot, const shares *own)
{
    const dn_model *model = own->model;
    const dn_layer *layer = slot->layer;
    size_t H = model->head_dim, offset;
    if (belongs_to(slot, &layer->heads.query) || belongs_to(slot, &layer->latent.query))
        return of_heads(ROWS, own->heads, H);
    if (belongs_to(slot, &layer->heads.key) || belongs_to(slot, &layer->heads.value))
        return of_heads(ROWS, own->kv_heads, H);
    if (slot->vector == &layer->heads.sinks_N)
        return of_heads(ROWS, own->heads, 1);
    if (belongs_to(slot, &layer->output)) {
        portion part =
            of_heads(COLUMNS, own->heads, model->latent.rank ? model->latent.value_dim : H);
        part.index = model->shard.mesh.slice;
        return part;
    }
    dn_linear *per_head[] = {layer->latent.key_up_N, layer->latent.value_up_N};
    for (size_t i = 0; i < DN_COUNT(per_head); i++) {
        if (!lies_in(slot, per_head[i], model->heads * sizeof(dn_linear), &offset))
            continue;
        size_t head = offset / sizeof(dn_linear);
        return dn_range_has(own->heads, head)
                   ? (portion){ALL, .home = &per_head[i][head - own->heads.first]}
                   : (portion){NOTHING};
    }
    return (portion){ALL};
}

/* Both ends are on the first stage, so that a tied head is held once and logits start near rank 0.
 */
static portion portion_of(const dn_slot *slot, const shares *own)
{
    const dn_model *model = own->model;
    const dn_shard *shard = &model->shard;
    const dn_layer *layer = slot->layer;
    size_t offset;
    if (!layer)
        return shard->mesh.stage > 0              ? (portion){NOTHING}
               : !slot->matrix || own->whole_ends ? (portion){ALL}
                                                  : (portion){ROWS, .range = shard->vocab};
    if (!dn_range_has(shard->layers, (size_t)(layer - model->layers)))
        return (portion){NOTHING};
    if (lies_in(slot, &layer->mlp, sizeof layer->mlp, &offset))
        return of_mlp(slot, &layer->mlp, shard->mesh.slices, shard->mesh.slice);
    if (lies_in(slot, layer->experts_E, model->routing.experts * sizeof(dn_mlp), &offset))
        return of_expert(slot, shard, offset);
    return of_attention(slot, own);
}

static dunlin_status cut_slot(dn_slot *slot, portion part, dunlin_error *error)
{
    dn_view *view = &slot->view;
    size_t *size = part.kind == ROWS ? &view->rows : &view->columns;
    if (part.parts > *size)
        return dn_fail_field(error, "tensor_parallel_size",
                             "%s is %zu wide, which is too narrow to slice over %zu ranks",
                             slot->name, *size, part.parts);
    dn_range range = part.parts ? dn_share_of_width(*size, part.parts, part.index) : part.range;
    if (range.count == *size)
        return DUNLIN_OK;
    *size = range.count;
    slot->is_sliced = true;
    if (part.kind == COLUMNS) {
        view->offset += range.first * view->column_stride;
        return slot->stored ? dn_stored_narrow(slot->stored, range.first, range.count, error)
                            : DUNLIN_OK;
    }
    view->offset += range.first * view->row_stride;
    slot->cut.first_row += range.first * slot->cut.row_step;
    slot->cut.rows = range.count;
    return DUNLIN_OK;
}

static dunlin_status cut_slots(dn_blueprint *blueprint, const shares *own, dunlin_error *error)
{
    dunlin_status status = DUNLIN_OK;
    size_t kept = 0;
    for (size_t i = 0; i < blueprint->slot_count; i++) {
        dn_slot slot = blueprint->slots[i];
        portion part = portion_of(&slot, own);
        /* A bias is added once to a sum over ranks. */
        if (part.kind == COLUMNS && !slot.matrix)
            part.kind = part.index == 0 ? ALL : NOTHING;
        if (slot.matrix)
            *slot.matrix = (dn_matrix){0};
        if (part.kind == NOTHING) {
            free(slot.name);
            dn_stored_free(slot.stored);
            continue;
        }
        if (part.home && slot.matrix)
            slot.matrix = &part.home->matrix;
        else if (part.home)
            slot.vector = &part.home->bias;
        if (part.kind != ALL && status == DUNLIN_OK)
            status = cut_slot(&slot, part, error);
        blueprint->slots[kept++] = slot;
    }
    blueprint->slot_count = kept;
    return status;
}

/* With fewer KV heads than slices, several slices hold one, and share out its query heads. */
static void share_heads(shares *own, const dn_mesh *mesh)
{
    size_t K = own->model->kv_heads, per_kv = own->model->heads / K;
    if (K >= mesh->slices) {
        own->kv_heads = dn_share(K, mesh->slices, mesh->slice);
        own->heads = (dn_range){own->kv_heads.first * per_kv, own->kv_heads.count * per_kv};
        return;
    }
    size_t kv_head = 0;
    while (!dn_range_has(dn_share(mesh->slices, K, kv_head), mesh->slice))
        kv_head++;
    dn_range holders = dn_share(mesh->slices, K, kv_head);
    own->kv_heads = (dn_range){kv_head, 1};
    own->heads = dn_share(per_kv, holders.count, mesh->slice - holders.first);
    own->heads.first += kv_head * per_kv;
}

static dunlin_status check_mesh(const dn_model *model, const dn_mesh *mesh, dunlin_error *error)
{
    size_t experts = model->routing.experts, holders = mesh->replicas * mesh->slices;
    if (mesh->slices > dn_min(model->heads, model->vocab))
        return dn_fail_field(error, "tensor_parallel_size",
                             "tensor_parallel_size is %zu, but the model has only %zu %s",
                             mesh->slices, dn_min(model->heads, model->vocab),
                             model->heads <= model->vocab ? "attention heads" : "tokens");
    if (mesh->stages > model->layer_count)
        return dn_fail_field(error, "pipeline_parallel_size",
                             "pipeline_parallel_size is %zu, but the model has only %zu layers",
                             mesh->stages, model->layer_count);
    if (mesh->whole_experts && experts < holders)
        return dn_fail_field(
            error, "enable_expert_parallel",
            "enable_expert_parallel needs an expert for each of %zu ranks, but the "
            "model has %zu",
            holders, experts);
    return DUNLIN_OK;
}

dunlin_status dn_blueprint_shard(dn_blueprint *blueprint, dn_mesh mesh, bool whole_ends,
                                 dunlin_error *error)
{
    dn_model *model = &blueprint->model;
    DN_TRY(check_mesh(model, &mesh, error));
    model->shard = (dn_shard){
        .mesh = mesh,
        .layers = dn_share(model->layer_count, mesh.stages, mesh.stage),
        .vocab = dn_share_of_width(model->vocab, mesh.slices, mesh.slice),
        .experts = dn_experts_held(&mesh, model->routing.experts, mesh.replica),
    };
    if (dn_mesh_size(&mesh) == 1)
        return DUNLIN_OK;
    shares own = {model, .whole_ends = whole_ends && dn_mesh_leads(&mesh)};
    share_heads(&own, &mesh);
    DN_TRY(cut_slots(blueprint, &own, error));
    model->heads = own.heads.count;
    model->kv_heads = own.kv_heads.count;
    for (dn_layer *layer = model->layers; layer < model->layers + model->layer_count; layer++) {
        if (layer->key_scale_K)
            layer->key_scale_K += own.kv_heads.first;
        if (layer->value_scale_K)
            layer->value_scale_K += own.kv_heads.first;
    }
    return DUNLIN_OK;
}
