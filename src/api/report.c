/* The JSON report of dunlin_inspect and dunlin_describe. */
#include "api/model.h"

#include <math.h>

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

static void add_architecture(dn_buffer *out, const dn_checkpoint *target)
{
    const dn_model *model = &target->whole;
    add_text(out, "model_type", target->blueprint.model_type);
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

static void add_weights(dn_buffer *out, const dn_checkpoint *target)
{
    const dn_weight_sizes *weights = &target->sizes;
    const dn_model *model = &target->whole;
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
    size_t read = per_token(model, weights->bytes);
    add_size(out, "bytes_read_per_token", read - (size_t)((double)read * target->compacted));
    add_size(out, "flops_per_prompt_token", 2 * (active - weights->skipped_in_prompts));
    add_text(out, "weight_format", weights->format);
}

/* The chance that a token chooses one of a rank's experts, if all are equally likely. */
static double chance_to_need_a_rank(const dn_routing *routing, const dn_mesh *mesh)
{
    double E = (double)routing->experts, held = E / (double)(mesh->replicas * mesh->slices),
           none = 1;
    for (size_t x = 0; x < routing->chosen; x++)
        none *= fmax(E - held - (double)x, 0) / (E - (double)x);
    return mesh->whole_experts ? 1 - none : 1;
}

/* What all ranks together send for one token of a long step. */
static size_t bytes_exchanged_per_token(const dn_crew_setup *crew)
{
    const dn_model *model = crew->model;
    const dn_mesh *mesh = &model->shard.mesh;
    size_t D = model->width, taps = crew->reader ? crew->reader->tap_count * D : 0, sparse = 0;
    for (size_t i = 0; i < model->layer_count; i++)
        sparse += model->layers[i].experts_E != NULL;
    size_t sums = (2 * model->layer_count + 1) * 2 * (mesh->slices - 1) * D;
    size_t stream =
        mesh->slices * ((mesh->stages - 1) * (D + taps) + (mesh->stages > 1 ? taps : 0));
    double visits = (double)(sparse * mesh->slices * (mesh->replicas - 1)) *
                    chance_to_need_a_rank(&model->routing, mesh);
    size_t dispatch = (size_t)(visits * 2 * (double)(D + model->routing.chosen));
    return (sums + stream + dispatch + taps - taps / mesh->replicas) * sizeof(float);
}

/* What a token that is sampled adds: its row returns to the first stage, and its logits to rank 0.
 */
static size_t bytes_exchanged_per_output(const dn_crew_setup *crew)
{
    const dn_model *model = crew->model;
    const dn_mesh *mesh = &model->shard.mesh;
    size_t returned = mesh->stages > 1 ? mesh->slices * model->width : 0;
    return (returned + model->vocab - model->vocab / (mesh->replicas * mesh->slices)) *
           sizeof(float);
}

char *dn_plan_report(const dn_plan *plan, const dn_checkpoint *target, const char *extra)
{
    const dn_crew_setup *crew = &plan->setup.crew;
    const dn_mesh *mesh = &crew->model->shard.mesh;
    dn_buffer out = {0};
    dn_buffer_append_byte(&out, '{');
    add_architecture(&out, target);
    add_weights(&out, target);
    add_text(&out, "speculation", plan->speculation);
    add_size(&out, "draft_weight_bytes", plan->draft_bytes);
    add_text(&out, "activation_format",
             target->sizes.uses_integers           ? "int8"
             : target->compute.feed == DN_FEED_F32 ? "f32"
                                                   : "bf16");
    add_text(&out, "kv_format", dn_float_name(target->compute.kv_type));
    add_text(&out, "kernels", target->compute.kernels.name);
    add_text(&out, "cpu", plan->machine.cpu_name);
    add_size(&out, "threads", target->compute.threads);
    add_size(&out, "kv_bytes_per_token", plan->kv_bytes_per_token);
    add_size(&out, "kv_cache_bytes", crew->pages * plan->page_bytes);
    add_size(&out, "kv_cache_tokens",
             mesh->replicas * (crew->pages / plan->cache.groups.count) * DN_PAGE_TOKENS);
    add_size(&out, "ranks", dn_mesh_size(mesh));
    add_size(&out, "bytes_exchanged_per_token", bytes_exchanged_per_token(crew));
    add_size(&out, "bytes_exchanged_per_output", bytes_exchanged_per_output(crew));
    add_size(&out, "max_model_len", crew->limits.length);
    add_size(&out, "max_num_seqs", crew->limits.spans);
    add_size(&out, "memory_needed_bytes", plan->needed_bytes);
    add_size(&out, "memory_available_bytes", plan->machine.available_bytes);
    dn_buffer_printf(&out, "\"fits\":%s,%s}", plan->shortage.status == DUNLIN_OK ? "true" : "false",
                     extra);
    return dn_buffer_take(&out);
}

static void add_default_sampling(dn_buffer *out, const dunlin_model *model)
{
    const char *const *keys = dn_default_sampling_keys;
    dn_buffer_append_text(out, "\"default_sampling\":{");
    for (size_t i = 0, written = 0; keys[i]; i++) {
        json_object *value = dn_json_get(model->generation_config, keys[i]);
        if (value) {
            dn_buffer_printf(out, "%s\"%s\":", written++ ? "," : "", keys[i]);
            dn_json_append(out, value);
        }
    }
    dn_buffer_append_text(out, "},");
    if (model->rules.defaults.max_tokens != SIZE_MAX)
        add_size(out, "default_max_tokens", model->rules.defaults.max_tokens);
    else
        add_text(out, "default_max_tokens", NULL);
}

/* The first of "a|b", or null. */
static void add_first_name(dn_buffer *out, const char *key, const char *names)
{
    if (names)
        dn_buffer_printf(out, "\"%s\":\"%.*s\",", key, (int)strcspn(names, "|"), names);
    else
        add_text(out, key, NULL);
}

static void add_reply_formats(dn_buffer *out, const dn_reply_formats *formats)
{
    const dn_reasoning_format *reasoning = formats->reasoning;
    const dn_tool_format *format = formats->tool_format;
    add_first_name(out, "reasoning_parser", reasoning ? reasoning->names : NULL);
    add_first_name(out, "tool_call_parser", format ? format->names : NULL);
    dn_buffer_append_text(out, "\"tool_call_variant\":");
    dn_json_append_string(out, format ? format->variant : NULL);
}

char *dn_model_describe(const dunlin_model *model)
{
    dn_buffer extra = {0};
    add_default_sampling(&extra, model);
    add_reply_formats(&extra, &model->formats);
    char *report = extra.failed ? NULL : dn_plan_report(&model->plan, &model->target, extra.data);
    dn_buffer_free(&extra);
    return report;
}
