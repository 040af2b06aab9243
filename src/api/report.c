/* The JSON report of dunlin_inspect and dunlin_describe. */
#include "api/model.h"
#include "api/pooling/pooling.h"
#include "executor/common/census.h"

#include <math.h>
#include <stdlib.h>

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

/* What one token uses of something that is counted by part. A lookup in an embedding is as good as
 * nothing, but a head that is tied to it is read whole. */
static size_t per_token(const dn_blueprint *blueprint, const dn_census *census,
                        const size_t *by_part)
{
    const dn_model *model = &blueprint->model;
    const dn_routing *routing = &blueprint->sizes.routing;
    double tied = model->embedding == model->head ? (double)(model->vocab * model->width) : 0;
    double head_share = tied / (double)census->parameters[DN_PART_EMBEDDING];
    return (size_t)llround((double)by_part[DN_PART_EMBEDDING] * head_share) +
           by_part[DN_PART_ATTENTION] + by_part[DN_PART_MLP] + by_part[DN_PART_HEAD] +
           by_part[DN_PART_EXPERTS] / dn_max(routing->experts, 1) * routing->chosen;
}

/* How the layers keep what they have seen. */
typedef struct {
    size_t cached, windowed, recurrent;
    size_t window, chunk, chosen_keys, state_values;
    size_t full_kv_heads, full_head_dim;
    size_t rope; /* the first that a layer uses */
} memory_of_layers;

static void count_attention(memory_of_layers *found, const dn_attention_block *block)
{
    found->rope = dn_min(found->rope, block->rope);
    found->cached += !block->borrows_cache;
    found->windowed += block->window > 0;
    if (block->window) {
        *(block->chunked ? &found->chunk : &found->window) = block->window;
    } else {
        found->full_kv_heads = block->kv_heads;
        found->full_head_dim = block->head_dim;
    }
}

static memory_of_layers survey_layers(const dn_blueprint *blueprint)
{
    const dn_model *model = &blueprint->model;
    memory_of_layers found = {.full_kv_heads = blueprint->sizes.kv_heads,
                              .full_head_dim = blueprint->sizes.head_dim,
                              .rope = model->rope_count - 1};
    for (size_t i = 0; i < model->layer_count; i++) {
        const dn_model_block *block = dn_cached_block(&model->layers[i]);
        const dn_delta_block *delta = dn_recurrent_block(&model->layers[i]);
        if (delta) {
            found.recurrent++;
            found.state_values += delta->value_heads * delta->key_dim * delta->value_dim +
                                  dn_delta_channels(delta) * (delta->taps - 1);
        } else if (block->kind == DN_ATTENTION_BLOCK) {
            count_attention(&found, &block->attention);
        } else {
            found.cached++;
            found.rope = block->latent.rope;
            found.chosen_keys = block->latent.indexer.chosen;
        }
    }
    return found;
}

static void add_architecture(dn_buffer *out, const dn_blueprint *blueprint)
{
    const dn_model *model = &blueprint->model;
    memory_of_layers layers = survey_layers(blueprint);
    add_text(out, "model_type", blueprint->model_type);
    add_size(out, "layers", model->layer_count);
    add_size(out, "hidden_size", model->width);
    add_size(out, "vocab_size", model->vocab);
    add_size(out, "attention_heads", blueprint->sizes.heads);
    add_size(out, "kv_heads", blueprint->sizes.kv_heads);
    add_size(out, "head_dim", blueprint->sizes.head_dim);
    add_size(out, "full_kv_heads", layers.full_kv_heads);
    add_size(out, "full_head_dim", layers.full_head_dim);
    add_size(out, "latent_rank", blueprint->sizes.latent_rank);
    add_size(out, "index_topk", layers.chosen_keys);
    add_size(out, "experts", blueprint->sizes.routing.experts);
    add_size(out, "experts_per_token", blueprint->sizes.routing.chosen);
    add_size(out, "sliding_window", layers.window);
    add_size(out, "attention_chunk_size", layers.chunk);
    add_size(out, "windowed_layers", layers.windowed);
    add_size(out, "kv_layers", layers.cached);
    add_size(out, "recurrent_layers", layers.recurrent);
    add_size(out, "state_bytes_per_sequence", layers.state_values * sizeof(float));
    add_text(out, "rope", model->ropes[layers.rope].kind);
    add_size(out, "max_position_embeddings", model->max_positions);
}

static void add_weights(dn_buffer *out, const dunlin_model *model, const dn_footprint *whole,
                        const dn_census *census)
{
    const dn_blueprint *blueprint = &model->target.blueprint;
    size_t parameters = 0;
    dn_buffer_append_text(out, "\"weight_bytes_by_part\":{");
    for (size_t part = 0; part < DN_PARTS; part++) {
        parameters += census->parameters[part];
        dn_buffer_printf(out, "\"%s\":%zu%s", dn_part_names[part], whole->part_bytes[part],
                         part + 1 < DN_PARTS ? "," : "},");
    }
    size_t active = per_token(blueprint, census, census->parameters);
    add_size(out, "weight_bytes", whole->weight_bytes[DN_TARGET]);
    add_size(out, "parameters", parameters - blueprint->unstored_parameters);
    add_size(out, "active_parameters", active - blueprint->unstored_parameters);
    size_t read = per_token(blueprint, census, whole->part_bytes);
    double compacted = model->executor ? model->executor->compacted : 0;
    add_size(out, "bytes_read_per_token", read - (size_t)((double)read * compacted));
    add_size(out, "flops_per_prompt_token", 2 * (active - census->skipped_in_prompts));
    add_text(out, "weight_format", census->format);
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
static size_t bytes_exchanged_per_token(const dn_executor_setup *setup, const dn_routing *routing)
{
    const dn_model *model = setup->models[DN_TARGET].model, *draft = setup->models[DN_DRAFT].model;
    const dn_mesh *mesh = &setup->mesh;
    size_t D = model->width, taps = draft ? draft->features.tap_count * D : 0;
    dn_range all = {0, model->layer_count};
    size_t sparse = dn_count_blocks(model, all, DN_EXPERTS_BLOCK);
    size_t summed = model->layer_count + dn_count_blocks(model, all, DN_MLP_BLOCK) + sparse;
    size_t sums = (summed + 1) * 2 * (mesh->slices - 1) * D;
    size_t stream =
        mesh->slices * ((mesh->stages - 1) * (D + taps) + (mesh->stages > 1 ? taps : 0));
    double visits = (double)(sparse * mesh->slices * (mesh->replicas - 1)) *
                    chance_to_need_a_rank(routing, mesh);
    size_t dispatch = (size_t)(visits * 2 * (double)(D + routing->chosen));
    return (sums + stream + dispatch) * sizeof(float);
}

/* What a token that is sampled adds: its row returns to the first stage, and its logits to rank 0.
 */
static size_t bytes_exchanged_per_output(const dn_executor_setup *setup)
{
    const dn_model *model = setup->models[DN_TARGET].model;
    const dn_mesh *mesh = &setup->mesh;
    size_t returned = mesh->stages > 1 ? mesh->slices * model->width : 0;
    return (returned + model->vocab - model->vocab / (mesh->replicas * mesh->slices)) *
           sizeof(float);
}

static void add_plan(dn_buffer *out, const dunlin_model *model, const dn_footprint *whole)
{
    const dn_plan *plan = &model->plan;
    const dn_executor_setup *setup = &plan->executor;
    add_text(out, "speculation", plan->method);
    add_size(out, "draft_weight_bytes", whole->weight_bytes[DN_DRAFT]);
    add_text(out, "activation_format", whole->feed);
    add_text(out, "kv_format", dn_float_name(setup->models[DN_TARGET].kv_type));
    add_text(out, "device", setup->device->name);
    add_text(out, "device_description", setup->device->description);
    add_text(out, "passed_over", model->choice.passed_over.data);
    add_text(out, "kernels", plan->footprint.kernels);
    add_text(out, "cpu", plan->machine.cpu_name);
    add_size(out, "threads", setup->threads);
    add_size(out, "kv_bytes_per_token",
             whole->token_bytes[DN_TARGET] + whole->token_bytes[DN_DRAFT]);
    add_size(out, "kv_cache_bytes", setup->pages * plan->footprint.page_bytes);
    add_size(out, "kv_cache_tokens",
             setup->mesh.replicas * (setup->pages / plan->tables.count) * DN_PAGE_TOKENS);
    add_size(out, "state_cache_slots", setup->slots);
    add_size(out, "state_cache_bytes", setup->slots * plan->footprint.slot_bytes);
    add_size(out, "ranks", dn_process_count(setup->device->kind, setup->mesh));
    add_size(out, "bytes_exchanged_per_token",
             bytes_exchanged_per_token(setup, &model->target.blueprint.sizes.routing));
    add_size(out, "bytes_exchanged_per_output", bytes_exchanged_per_output(setup));
    add_size(out, "max_model_len", setup->limits.length);
    add_size(out, "max_num_seqs", setup->limits.spans);
    dn_buffer_printf(out, "\"max_logprobs\":%lld,", (long long)model->options.max_logprobs);
    add_size(out, "memory_needed_bytes", plan->needed_bytes);
    add_size(out, "memory_available_bytes", plan->available_bytes);
    dn_buffer_printf(out, "\"fits\":%s,", plan->shortage.status == DUNLIN_OK ? "true" : "false");
}

static void add_residence(dn_buffer *out, const dn_plan *plan)
{
    const dn_footprint *footprint = &plan->footprint;
    char *path = footprint->maps_weights ? dn_weight_path(&footprint->weight_place) : NULL;
    out->failed |= footprint->maps_weights && !path;
    add_text(out, "weight_file", path);
    free(path);
    bool spills = plan->expert_room > 0;
    dn_buffer_printf(out, "\"experts_on_disk\":%s,", spills ? "true" : "false");
    add_size(out, "resident_weight_bytes",
             dn_plan_weight_bytes(plan) - (spills ? footprint->expert_bytes : 0));
    add_size(out, "expert_room_bytes", plan->expert_room);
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

/* Of the model before it is cut for ranks. */
static dunlin_status size_whole(const dn_plan *plan, dn_footprint *whole, dunlin_error *error)
{
    dn_executor_setup setup = plan->executor;
    *whole = plan->footprint;
    if (dn_mesh_size(&setup.mesh) == 1)
        return DUNLIN_OK;
    setup.mesh = DN_ONE_RANK;
    setup.pool = NULL;
    setup.profile = NULL;
    return setup.device->kind->plan(&setup, whole, error);
}

dunlin_status dn_model_describe(const dunlin_model *model, const char *extra, char **report,
                                dunlin_error *error)
{
    const dn_model_setup *target = &model->plan.executor.models[DN_TARGET];
    dn_footprint whole;
    dn_census census;
    DN_TRY(size_whole(&model->plan, &whole, error));
    DN_TRY(dn_take_census(target->model, &target->conversion, &census, error));
    dn_buffer out = {0};
    dn_buffer_append_byte(&out, '{');
    add_architecture(&out, &model->target.blueprint);
    dn_pooling_describe(model, &out);
    dn_vision_describe(&model->vision, &model->options, &out);
    add_weights(&out, model, &whole, &census);
    add_plan(&out, model, &whole);
    add_residence(&out, &model->plan);
    if (extra) {
        dn_buffer_append_text(&out, extra);
    } else {
        add_default_sampling(&out, model);
        add_reply_formats(&out, &model->formats);
    }
    dn_buffer_append_byte(&out, '}');
    *report = dn_buffer_take(&out);
    return *report ? DUNLIN_OK : dn_fail_memory(error);
}
