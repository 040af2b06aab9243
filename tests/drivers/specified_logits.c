/* specified_logits MODEL OPTIONS TOKEN...: the specification's logits after each token, as floats.
 */
#include "api/preparation.h"
#include "checkpoint/safetensors.h"
#include "model/spec/spec.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct {
    const dn_weight_form *form;
    float *values_RC;
} destination;

static void take_rows(void *context, size_t thread, size_t part, const dn_weight_rows *rows)
{
    (void)thread, (void)part;
    const destination *to = context;
    dn_weight_rows_expand(to->form, rows, to->values_RC + rows->first_row * to->form->columns);
}

static dunlin_status read_weight(const dn_weight *weight, dn_pool *pool, float **values_RC,
                                 dunlin_error *error)
{
    static const dn_conversion to_floats = {.dequantize = true, .expanded_type = DN_F32};
    *values_RC = calloc(weight->rows.count * weight->columns.count, sizeof(float));
    dn_weight_part part;
    dunlin_status status =
        dn_weight_open(weight->source, weight->rows, weight->columns, &to_floats, &part, error);
    if (status == DUNLIN_OK)
        status = dn_weights_read(&part, 1, pool, take_rows, &(destination){&part.form, *values_RC},
                                 error);
    dn_weight_close(&part);
    return status;
}

static dunlin_status find_weights(dunlin_model *model, dunlin_error *error)
{
    dn_checkpoint *target = &model->target;
    DN_TRY(dn_tensors_open(dn_source_folder(target->source), &target->tensors, error));
    DN_TRY(dn_model_draw(model, &target->tensors, error));
    DN_TRY(dn_quantization_read(&target->quantization, dn_source_folder(target->source),
                                target->config.json, error));
    DN_TRY(dn_weights_match(&target->blueprint, &target->quantization, error));
    return dn_pool_create(1, &model->pool, error);
}

static dunlin_status print_logits(const dn_spec_model *spec, char **tokens, size_t count,
                                  dunlin_error *error)
{
    dn_spec_sequence sequence;
    float *logit_V = calloc(spec->model->vocab, sizeof *logit_V);
    dunlin_status status = dn_spec_start(&sequence, spec, count, error);
    sequence.rope_table = dn_rope_table(&spec->model->ropes[0], count);
    for (size_t i = 0; i < count && status == DUNLIN_OK; i++) {
        dn_spec_forward(&sequence, (int32_t)strtol(tokens[i], NULL, 10), NULL, logit_V);
        fwrite(logit_V, sizeof *logit_V, spec->model->vocab, stdout);
    }
    dn_spec_free(&sequence);
    free(logit_V);
    return status;
}

static dunlin_status run(dunlin_model *handle, char **tokens, size_t count, dunlin_error *error)
{
    DN_TRY(find_weights(handle, error));
    const dn_model *model = &handle->target.blueprint.model;
    float **values = calloc(model->weight_count, sizeof *values);
    if (!values)
        return dn_fail_memory(error);
    dunlin_status status = DUNLIN_OK;
    for (size_t id = 1; id < model->weight_count && status == DUNLIN_OK; id++)
        status = read_weight(&model->weights[id], handle->pool, &values[id], error);
    if (status == DUNLIN_OK)
        status = print_logits(&(dn_spec_model){model, values, DN_F32}, tokens, count, error);
    for (size_t id = 1; id < model->weight_count; id++)
        free(values[id]);
    free(values);
    return status;
}

int main(int argc, char **argv)
{
    dunlin_model *model = NULL;
    dunlin_error error = {.message = "usage: specified_logits MODEL OPTIONS TOKEN..."};
    bool done = argc > 3 && dn_model_begin(argv[1], argv[2], &model, &error) == DUNLIN_OK &&
                run(model, argv + 3, (size_t)argc - 3, &error) == DUNLIN_OK;
    if (!done)
        fprintf(stderr, "%s\n", error.message);
    dunlin_close(model);
    return !done;
}
