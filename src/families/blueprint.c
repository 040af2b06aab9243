#include "families/blueprint.h"

#include <stdlib.h>

static void free_block(dn_model_block *block)
{
    if (block->kind == DN_EXPERTS_BLOCK)
        free(block->experts.experts_E);
    if (block->kind == DN_LATENT_BLOCK) {
        free(block->latent.key_up_N);
        free(block->latent.value_up_N);
    }
}

void dn_blueprint_free(dn_blueprint *blueprint)
{
    dn_model *model = &blueprint->model;
    for (size_t id = 1; id < model->weight_count; id++) {
        free((char *)model->weights[id].name);
        free((dn_bounds *)model->weights[id].bounds);
        free(blueprint->sources[id].constants);
        dn_stored_free(blueprint->sources[id].stored);
    }
    for (size_t i = 0; model->layers && i < model->layer_count; i++)
        for (size_t b = 0; b < model->layers[i].block_count; b++)
            free_block(&model->layers[i].blocks[b]);
    for (size_t i = 0; i < model->rope_count; i++) {
        free(model->ropes[i].frequencies);
        free(model->ropes[i].axes);
    }
    free(model->weights);
    free(model->layers);
    free(model->token_V);
    free(blueprint->sources);
    free(blueprint->idle);
    free(blueprint->windowed);
    free(blueprint->listed);
    free(blueprint->kv_scales);
    *blueprint = (dn_blueprint){0};
}
