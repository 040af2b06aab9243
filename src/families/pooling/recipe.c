#include "families/pooling/recipe.h"

#include "checkpoint/safetensors.h"
#include "families/weights.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

const char *const dn_pooling_task_names[DN_TASKS] = {"embed", "classify", "token_embed",
                                                     "token_classify"};

static dunlin_status read_transposed(const dn_tensors *tensors, const dn_tensor *tensor,
                                     dn_float_type type, float *values, dunlin_error *error)
{
    size_t rows = tensor->shape.sizes[0], count = dn_shape_elements(&tensor->shape);
    size_t columns = count / rows;
    void *stored = malloc(tensor->bytes);
    dunlin_status status = stored ? dn_tensor_read(tensors, tensor, 0, tensor->bytes, stored, error)
                                  : dn_fail_memory(error);
    for (size_t i = 0; status == DUNLIN_OK && i < count; i++)
        values[i % columns * rows + i / columns] = dn_load_float(stored, i, type);
    free(stored);
    return status;
}

static dunlin_status load(const dn_tensors *tensors, const char *name, dn_shape shape,
                          float **values, dunlin_error *error)
{
    const dn_tensor *tensor = NULL;
    dn_float_type type = DN_F32;
    if (tensors)
        DN_TRY(dn_find_floats(tensors, name, shape, &tensor, &type, error));
    size_t count = dn_shape_elements(&shape);
    *values = calloc(count, sizeof(float));
    if (!*values)
        return dn_fail_memory(error);
    if (tensor)
        return read_transposed(tensors, tensor, type, *values, error);
    for (size_t i = 0; i < count; i++)
        (*values)[i] = ldexpf((float)(int16_t)dn_mix(i + count), -20);
    return DUNLIN_OK;
}

static dunlin_status load_stage(dn_pooler_stage *stage, const dn_stage_source *source,
                                const dn_tensors *tensors, dunlin_error *error)
{
    dn_shape vector = {1, {stage->outputs}}, matrix = {2, {stage->outputs, stage->inputs}};
    char name[sizeof source->module + 8];
    snprintf(name, sizeof name, "%s.weight", source->module);
    DN_TRY(load(tensors, name, stage->kind == DN_DENSE_STAGE ? matrix : vector, &stage->weight,
                error));
    snprintf(name, sizeof name, "%s.bias", source->module);
    if (source->may_lack_bias ? tensors && dn_tensors_find(tensors, name) : source->has_bias)
        DN_TRY(load(tensors, name, vector, &stage->bias_O, error));
    if (stage->adds_input && stage->inputs != stage->outputs)
        return load(tensors, "residual.weight", matrix, &stage->shortcut_IO, error);
    return DUNLIN_OK;
}

static dunlin_status load_answers(dn_pooler_stage *stage, const dn_stage_source *source,
                                  const dn_answers *answers, const dn_tensors *tensors,
                                  dunlin_error *error)
{
    size_t D = stage->inputs;
    char name[sizeof source->module + 8];
    snprintf(name, sizeof name, "%s.weight", source->module);
    const dn_tensor *head;
    dn_float_type type;
    DN_TRY(dn_find_floats(tensors, name, (dn_shape){2, {answers->vocab, D}}, &head, &type, error));
    size_t bytes = D * dn_float_bytes(type);
    void *row = malloc(bytes);
    stage->weight = calloc(D * stage->outputs, sizeof(float));
    dunlin_status status = row && stage->weight ? DUNLIN_OK : dn_fail_memory(error);
    for (size_t i = 0; status == DUNLIN_OK && i < answers->count; i++) {
        status = dn_tensor_read(tensors, head, answers->ids[i] * bytes, bytes, row, error);
        float factor = answers->subtracts && i == 0 ? -answers->scale : answers->scale;
        float *label = stage->weight + (answers->subtracts ? 0 : i);
        for (size_t d = 0; status == DUNLIN_OK && d < D; d++)
            label[d * stage->outputs] += factor * dn_load_float(row, d, type);
    }
    free(row);
    return status;
}

static dunlin_status load_from_own_folder(dn_pooler_stage *stage, const dn_stage_source *source,
                                          const char *folder, dunlin_error *error)
{
    char *path = dn_format("%s/%s", folder, source->folder);
    dn_tensors tensors = {0};
    dunlin_status status =
        path ? dn_tensors_open_draft(path, &tensors, error) : dn_fail_memory(error);
    if (status == DUNLIN_OK && (status = load_stage(stage, source, &tensors, error)) != DUNLIN_OK)
        dn_error_prefix(error, "%s", source->folder);
    dn_tensors_close(&tensors);
    free(path);
    return status;
}

dunlin_status dn_recipe_load_weights(dn_recipe *recipe, const char *folder,
                                     const dn_tensors *tensors, dunlin_error *error)
{
    for (size_t i = 0; i < recipe->pooler.stage_count; i++) {
        dn_pooler_stage *stage = &recipe->pooler.stages[i];
        const dn_stage_source *source = &recipe->sources[i];
        if (tensors && source->is_of_answers)
            DN_TRY(load_answers(stage, source, &recipe->answers, tensors, error));
        else if (stage->kind != DN_PLAIN_STAGE)
            DN_TRY(tensors && source->folder ? load_from_own_folder(stage, source, folder, error)
                                             : load_stage(stage, source, tensors, error));
    }
    return DUNLIN_OK;
}

void dn_recipe_free(dn_recipe *recipe)
{
    for (size_t i = 0; i < recipe->pooler.stage_count; i++) {
        free(recipe->pooler.stages[i].weight);
        free(recipe->pooler.stages[i].bias_O);
        free(recipe->pooler.stages[i].shortcut_IO);
    }
    json_object_put(recipe->model_settings);
    json_object_put(recipe->text_settings);
}
