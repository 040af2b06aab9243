/* The JSON report of dunlin_inspect and dunlin_describe. */
#include "api/plan.h"

static void add_size(dn_buffer *out, const char *key, size_t value)
{
    dn_buffer_printf(out, "\"%s\":%zu,", key, value);
}

static void add_text(dn_buffer *out, const char *key, const char *text)
{
    dn_buffer_printf(out, "\"%s\":", key);
    dn_json_append_string(out, text);
    dn_buffer_append_byte(out, ',');
}

/* What one token uses of something that is counted by part. A lookup in an untied embedding is as
 * good as nothing. */
static size_t per_token(const dn_model *model, const size_t *by_part)
{
    size_t experts = dn_max(model->routing.experts, 1);
    return (model->tied ? by_part[DN_PART_EMBEDDING] : 0) + by_part[DN_PART_ATTENTION] +
           by_part[DN_PART_MLP] + by_part[DN_PART_HEAD] +
           by_part[DN_PART_EXPERTS] / experts * model->routing.chosen;
}

static void add_architecture(dn_buffer *out, const dn_blueprint *blueprint)
{
    const dn_model *model = &blueprint->model;
    add_text(out, "model_type", blueprint->model_type);
    add_size(out, "layers", model->layer_count);
    add_size(out, "hidden_size", model->width);
    add_size(out, "vocab_size", model->vocab);
    add_size(out, "attention_heads", model->heads);
    add_size(out, "kv_heads", model->kv_heads);
    add_size(out, "head_dim", model->head_dim);
    add_size(out, "latent_rank", model->latent.rank);
    add_size(out, "experts", model->routing.experts);
    add_size(out, "experts_per_token", model->routing.chosen);
    add_size(out, "sliding_window", model->window);
    add_text(out, "rope", model->rope.kind);
    add_size(out, "max_position_embeddings", model->max_positions);
}

/* The head and the last feed-forward block run only for rows whose logits are wanted. */
static size_t parameters_skipped_in_prompts(const dn_model *model)
{
    const dn_layer *last = &model->layers[model->layer_count - 1];
    size_t routed = last->experts_E ? last->experts_E->up.matrix.rows * model->routing.chosen : 0;
    return (model->vocab + 3 * (last->mlp.up.matrix.rows + routed)) * model->width;
}

static void add_weights(dn_buffer *out, const dn_checkpoint *target)
{
    const dn_weight_sizes *weights = &target->sizes;
    const dn_model *model = &target->blueprint.model;
    size_t parameters = 0;
    dn_buffer_append_text(out, "\"weight_bytes_by_part\":{");
    for (size_t part = 0; part < DN_PARTS; part++) {
        parameters += weights->parameters[part];
        dn_buffer_printf(out, "\"%s\":%zu%s", dn_part_names[part], weights->bytes[part],
                         part + 1 < DN_PARTS ? "," : "},");
    }
    size_t active = per_token(model, weights->parameters);
    add_size(out, "weight_bytes", target->bytes);
    add_size(out, "parameters", parameters);
    add_size(out, "active_parameters", active);
    add_size(out, "bytes_read_per_token", per_token(model, weights->bytes));
    add_size(out, "flops_per_prompt_token", 2 * (active - parameters_skipped_in_prompts(model)));
    add_text(out, "weight_format", weights->format);
}

char *dn_plan_report(const dn_plan *plan, const dn_checkpoint *target, const char *extra)
{
    dn_buffer out = {0};
    dn_buffer_append_byte(&out, '{');
    add_architecture(&out, &target->blueprint);
    add_weights(&out, target);
    add_text(&out, "speculation", plan->speculation);
    add_size(&out, "draft_weight_bytes", plan->weight_bytes - target->bytes);
    add_text(&out, "activation_format",
             target->sizes.uses_integers           ? "int8"
             : target->compute.feed == DN_FEED_F32 ? "f32"
                                                   : "bf16");
    add_text(&out, "kv_format", dn_float_name(target->compute.kv_type));
    add_text(&out, "kernels", target->compute.kernels.name);
    add_text(&out, "cpu", plan->machine.cpu_name);
    add_size(&out, "threads", target->compute.threads);
    add_size(&out, "kv_bytes_per_token", plan->cache.bytes_per_token);
    add_size(&out, "kv_cache_bytes", plan->setup.pages * plan->cache.kv.page_bytes);
    add_size(&out, "max_model_len", plan->setup.limits.length);
    add_size(&out, "max_num_seqs", plan->setup.limits.spans);
    add_size(&out, "memory_needed_bytes", plan->needed_bytes);
    add_size(&out, "memory_available_bytes", plan->machine.available_bytes);
    dn_buffer_printf(&out, "\"fits\":%s,%s}", plan->shortage.status == DUNLIN_OK ? "true" : "false",
                     extra);
    return dn_buffer_take(&out);
}
