#include "executor/cpu/encoder/program.h"

typedef struct {
    const dn_model *model;
    dn_encoder_task *tasks;
    size_t count;
} listing;

static void add(listing *list, dn_encoder_task task)
{
    if (list->tasks)
        list->tasks[list->count] = task;
    list->count++;
}

static size_t size_of(const listing *list, dn_linear linear)
{
    const dn_weight *weight = &list->model->weights[linear.matrix];
    return weight->rows.count * weight->columns.count;
}

static void add_attention(listing *list, size_t layer, const dn_model_block *block, dn_norm norm,
                          bool keeps_wanted)
{
    const dn_attention_block *heads = &block->attention;
    size_t inward = size_of(list, heads->query) + size_of(list, heads->gate) +
                    size_of(list, heads->key) + size_of(list, heads->value);
    add(list, (dn_encoder_task){DN_PROJECT_HEADS, layer, block, norm, inward});
    add(list, (dn_encoder_task){DN_ATTEND_HEADS, layer, block});
    if (keeps_wanted)
        add(list, (dn_encoder_task){DN_KEEP_WANTED_ROWS, layer, block});
    add(list, (dn_encoder_task){DN_ADD_HEADS, layer, block,
                                .multiply_adds = size_of(list, heads->output)});
}

static void add_layer(listing *list, size_t index, bool keeps_wanted)
{
    const dn_layer *layer = &list->model->layers[index];
    dn_norm norm = {0};
    for (const dn_model_block *block = layer->blocks; block < layer->blocks + layer->block_count;
         block++) {
        const dn_mlp *mlp = &block->mlp.weights;
        if (block->kind == DN_ATTENTION_BLOCK)
            add_attention(list, index, block, norm, keeps_wanted);
        else if (block->kind == DN_MLP_BLOCK)
            add(list, (dn_encoder_task){DN_ADD_MLP, index, block, norm,
                                        size_of(list, mlp->gate) + size_of(list, mlp->up) +
                                            size_of(list, mlp->down)});
        else if (list->model->encoding.norms_replace_stream)
            add(list, (dn_encoder_task){DN_NORMALIZE_ROWS, index, block, block->norm});
        else
            norm = block->norm;
    }
}

size_t dn_list_encoder_tasks(const dn_model *model, dn_encoder_task *tasks)
{
    const dn_encoding *encoding = &model->encoding;
    listing list = {model, tasks};
    bool drops_rows = encoding->merger_count == 0;
    add(&list,
        (dn_encoder_task){DN_EMBED_ROWS, .multiply_adds = size_of(&list, encoding->patches)});
    for (size_t layer = 0; layer <= model->layer_count; layer++) {
        for (size_t i = 0; i < encoding->merger_count; i++)
            if (encoding->mergers[i].layer == layer)
                add(&list, (dn_encoder_task){DN_MERGE_ROWS, i});
        if (layer < model->layer_count)
            add_layer(&list, layer, drops_rows && layer + 1 == model->layer_count);
    }
    if (drops_rows && !dn_cached_block(&model->layers[model->layer_count - 1]))
        add(&list, (dn_encoder_task){DN_KEEP_WANTED_ROWS});
    return list.count;
}
