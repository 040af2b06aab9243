#include "families/adapters.h"

#include "base/words.h"
#include "checkpoint/hub.h"
#include "families/wrappers.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define ANOTHER_BASE "; is the adapter for another base model?"
#define LAYERS "layers."

/* One adapted module of the file. Several weights may be cuts of it. */
typedef struct {
    const dn_tensor *down, *up;
    float scale;
} pair;

typedef struct {
    const dn_blueprint *blueprint;
    const dn_peft *peft;
    const dn_tensors *tensors;
    size_t most_rank;
    pair *pairs; /* by weight id */
    dunlin_error *error;
} reading;

/* What follows `start`, or NULL. */
static const char *after(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0 ? text + strlen(start) : NULL;
}

/* Without what PEFT's own classes put before it. */
static const char *as_trained(const char *name)
{
    const char *trained = after(name, "base_model.model.");
    return trained ? trained : name;
}

/* A module's name from "layers." on, or NULL. What comes before depends on the class that was
 * trained, and on the version of transformers. */
static const char *within_decoder(const char *name)
{
    for (const char *rest; (rest = after(name, "model.")) ||
                           (rest = after(name, "language_model.")) ||
                           (rest = after(name, "text_model."));)
        name = rest;
    return after(name, LAYERS) ? name : NULL;
}

static bool is_cut_of(const dn_weight *weight, const char *module)
{
    if (!module || dn_is_vector(weight) || weight->part == DN_PART_EXPERTS)
        return false;
    const char *own = within_decoder(weight->name), *ending = own ? after(own, module) : NULL;
    return ending && strcmp(ending, ".weight") == 0;
}

static bool is_idle(const dn_blueprint *blueprint, const char *module)
{
    for (size_t i = 0; module && i < blueprint->idle_count; i++) {
        const char *start = within_decoder(blueprint->idle[i].start);
        size_t length = strlen(module);
        if (start && (after(module, start) || (after(start, module) && start[length] == '.')))
            return true;
    }
    return false;
}

/* To free() also after a failure. */
static dunlin_status read_floats(const reading *in, const dn_tensor *tensor, float **values)
{
    dn_float_type type = strcmp(tensor->dtype, "F32") == 0   ? DN_F32
                         : strcmp(tensor->dtype, "F16") == 0 ? DN_F16
                                                             : DN_BF16;
    size_t count = dn_shape_elements(&tensor->shape);
    void *stored = malloc(tensor->bytes + 1);
    float *out = *values = calloc(count + 1, sizeof *out);
    dunlin_status status =
        stored && out ? dn_tensor_read(in->tensors, tensor, 0, tensor->bytes, stored, in->error)
                      : dn_fail_memory(in->error);
    bool finite = true;
    for (size_t i = 0; status == DUNLIN_OK && i < count; i++) {
        out[i] = dn_load_float(stored, i, type);
        finite &= isfinite(out[i]) != 0;
    }
    free(stored);
    return finite ? status
                  : dn_fail_tensor(in->tensors, tensor, in->error, "has a NaN or an infinity");
}

static dunlin_status refuse_tensor(const reading *in, const dn_tensor *tensor, const char *reason)
{
    return dn_fail(in->error, DUNLIN_ERROR_UNSUPPORTED,
                   "%s: tensor %s %s; merge the adapter into its base model",
                   in->tensors->files[tensor->file].path, tensor->name, reason);
}

/* Training on text alone leaves a tower's pairs as they began, adding nothing. */
static dunlin_status pass_over_tower(const reading *in, pair found)
{
    float *values;
    dunlin_status status = read_floats(in, found.up, &values);
    for (size_t i = 0; status == DUNLIN_OK && i < dn_shape_elements(&found.up->shape); i++)
        if (values[i] != 0)
            status = refuse_tensor(in, found.up, "adapts a tower, which is not supported");
    free(values);
    return status;
}

static dunlin_status check_shape(const reading *in, const dn_tensor *tensor, dn_shape wanted)
{
    if (dn_shape_equal(&tensor->shape, &wanted))
        return DUNLIN_OK;
    return dn_fail_tensor(in->tensors, tensor, in->error,
                          "has shape %s, but the model and " DN_ADAPTER_CONFIG
                          " call for %s" ANOTHER_BASE,
                          dn_shape_describe(&tensor->shape).text, dn_shape_describe(&wanted).text);
}

static dunlin_status attach(const reading *in, dn_weight_id id, const char *trained, pair found)
{
    const dn_site *site = &in->blueprint->sources[id].site;
    size_t rank;
    DN_TRY(dn_peft_scale(in->peft, trained, &rank, &found.scale, in->error));
    DN_TRY(check_shape(in, found.down, (dn_shape){2, {rank, site->columns}}));
    DN_TRY(check_shape(in, found.up, (dn_shape){2, {site->rows, rank}}));
    if (rank > in->most_rank)
        return dn_fail_tensor(in->tensors, found.down, in->error,
                              "has rank %zu, but max_lora_rank is %zu; raise that", rank,
                              in->most_rank);
    if (in->pairs[id].down)
        return dn_fail_tensor(in->tensors, found.down, in->error, "is for the same module as %s",
                              in->pairs[id].down->name);
    in->pairs[id] = found;
    return DUNLIN_OK;
}

static dunlin_status match_pair(const reading *in, const char *trained, pair found)
{
    static const char unbuilt[] = "is not supported: adapters may change only the projections of "
                                  "attention (but kv_b_proj), delta nets, MLPs and shared experts";
    const dn_model *model = &in->blueprint->model;
    const char *module = within_decoder(trained);
    bool is_known = false;
    for (dn_weight_id id = 1; id < model->weight_count; id++) {
        if (!is_cut_of(&model->weights[id], module))
            continue;
        if (!dn_is_adaptable(model, id))
            return refuse_tensor(in, found.down, unbuilt);
        DN_TRY(attach(in, id, trained, found));
        is_known = true;
    }
    if (is_known || is_idle(in->blueprint, module))
        return DUNLIN_OK;
    if (in->blueprint->is_wrapped && dn_is_of_a_tower(trained))
        return pass_over_tower(in, found);
    if (!module || (in->blueprint->sizes.routing.experts && strstr(module, ".experts")))
        return refuse_tensor(in, found.down, unbuilt);
    return dn_fail_tensor(in->tensors, found.down, in->error,
                          "is for a module that this %s model lacks" ANOTHER_BASE,
                          in->blueprint->model_type);
}

static dunlin_status match_tensor(const reading *in, const dn_tensor *tensor)
{
    static const char endings[] = ".lora_A.weight|.lora_B.weight|.lora_A.default.weight|"
                                  ".lora_B.default.weight|.lora_A|.lora_B";
    const char *ending = strstr(tensor->name, ".lora_");
    if (ending && strcmp(ending, ".lora_velora_embed") == 0) /* only gradients depend on it */
        return DUNLIN_OK;
    if (!ending || !dn_among(endings, ending) || strlen(tensor->name) >= DN_TENSOR_NAME_BYTES)
        return refuse_tensor(in, tensor,
                             "is no lora_A or lora_B of a linear module; modules_to_save, bias and "
                             "a saved or adapted embedding or head are not supported");
    if (!dn_among("F32|BF16|F16", tensor->dtype))
        return dn_fail_tensor(in->tensors, tensor, in->error, "is %s, not BF16, F16 or F32",
                              tensor->dtype);
    dn_tensor_name name;
    snprintf(name.text, sizeof name.text, "%s", tensor->name);
    char *end = name.text + (ending - tensor->name), *letter = end + strlen(".lora_");
    bool is_down = *letter == 'A';
    *letter = is_down ? 'B' : 'A';
    const dn_tensor *other = dn_tensors_find(in->tensors, name.text);
    if (!other)
        return dn_fail_tensor(in->tensors, tensor, in->error, "has no lora_%c beside it", *letter);
    if (!is_down || !dn_among("F32|BF16|F16", other->dtype))
        return DUNLIN_OK; /* the other has its turn */
    *end = '\0';
    return match_pair(in, as_trained(name.text), (pair){tensor, other});
}

/* The name after "layers.N". */
static const char *within_layer(const dn_weight *weight, size_t *layer)
{
    const char *name = within_decoder(weight->name);
    char *rest = NULL;
    *layer = name ? strtoull(name + strlen(LAYERS), &rest, 10) : 0;
    return name ? rest : "";
}

/* `sibling` is a tensor of the file, which shows what the trained model had before "layers.". */
static bool is_targeted(const reading *in, const dn_weight *weight, const dn_tensor *sibling)
{
    const char *start = as_trained(sibling->name), *own = within_decoder(weight->name);
    dn_tensor_name name;
    snprintf(name.text, sizeof name.text, "%.*s%.*s", (int)(within_decoder(start) - start), start,
             (int)(strlen(own) - strlen(".weight")), own);
    return dn_peft_surely_targets(in->peft, name.text);
}

/* A shallower model of the same width would fit in every shape. */
static dunlin_status check_depth(const reading *in)
{
    const dn_model *model = &in->blueprint->model;
    dn_weight_id last = 0;
    for (dn_weight_id id = 1; id < model->weight_count; id++)
        last = in->pairs[id].down ? id : last;
    if (!last)
        return dn_fail(in->error, DUNLIN_ERROR_INVALID, "%s has no tensors that change the model",
                       in->tensors->files[0].path);
    size_t last_layer, layer;
    const char *module = within_layer(&model->weights[last], &last_layer);
    for (size_t id = last; id < model->weight_count; id++)
        if (strcmp(within_layer(&model->weights[id], &layer), module) == 0 && layer > last_layer &&
            is_targeted(in, &model->weights[id], in->pairs[last].down))
            return dn_fail(in->error, DUNLIN_ERROR_INVALID,
                           "%s has nothing for %s, which target_modules includes" ANOTHER_BASE,
                           in->tensors->files[0].path, model->weights[id].name);
    return DUNLIN_OK;
}

static dunlin_status read_change(const reading *in, dn_weight_id id, const dn_low_rank *change)
{
    const dn_weight *weight = &in->blueprint->model.weights[id];
    const dn_weight_source *source = weight->source;
    pair from = in->pairs[id];
    size_t R = change->rank, columns = weight->columns.count;
    float *down = NULL, *up = NULL;
    dunlin_status status = read_floats(in, from.down, &down);
    if (status == DUNLIN_OK)
        status = read_floats(in, from.up, &up);
    for (size_t r = 0; status == DUNLIN_OK && r < R; r++)
        memcpy(change->down_RI + r * columns,
               down + r * source->site.columns + source->cut.columns.first,
               columns * sizeof(float));
    for (size_t row = 0; status == DUNLIN_OK && row < weight->rows.count; row++) {
        const float *up_R = up + dn_cut_row(&source->cut, row) * R;
        for (size_t r = 0; r < R; r++)
            change->up_OR[row * R + r] = up_R[r] * from.scale;
    }
    free(down);
    free(up);
    return status;
}

static size_t rank_of(const reading *in, size_t id)
{
    return in->pairs[id].down ? in->pairs[id].down->shape.sizes[0] : 0;
}

static dunlin_status read_changes(const reading *in, size_t most_bytes, dn_adapter *adapter)
{
    const dn_model *model = &in->blueprint->model;
    const dn_weight *weights = model->weights;
    size_t bytes = model->weight_count * sizeof(dn_low_rank);
    for (size_t id = 1; id < model->weight_count; id++)
        bytes +=
            rank_of(in, id) * (weights[id].rows.count + weights[id].columns.count) * sizeof(float);
    if (bytes > most_bytes)
        return dn_fail(in->error, DUNLIN_ERROR_MEMORY,
                       "the adapter needs %.1f MB of memory, but %.1f MB is available; unload "
                       "others, or lower max_cpu_loras",
                       (double)bytes / 1e6, (double)most_bytes / 1e6);
    adapter->changes = calloc(bytes, 1);
    if (!adapter->changes)
        return dn_fail_memory(in->error);
    float *next = (void *)(adapter->changes + model->weight_count);
    for (dn_weight_id id = 1; id < model->weight_count; id++) {
        size_t rank = rank_of(in, id);
        if (!rank)
            continue;
        adapter->changes[id] = (dn_low_rank){rank, next, next + rank * weights[id].columns.count};
        next = adapter->changes[id].up_OR + rank * weights[id].rows.count;
        DN_TRY(read_change(in, id, &adapter->changes[id]));
    }
    return DUNLIN_OK;
}

dunlin_status dn_adapter_read(const dn_blueprint *blueprint, const dn_peft *peft, size_t most_rank,
                              size_t most_bytes, dn_adapter *adapter, dunlin_error *error)
{
    reading in = {blueprint,
                  peft,
                  &peft->tensors,
                  most_rank,
                  calloc(blueprint->model.weight_count, sizeof(pair)),
                  error};
    dunlin_status status = in.pairs ? DUNLIN_OK : dn_fail_memory(error);
    for (size_t i = 0; status == DUNLIN_OK && i < peft->tensors.count; i++)
        status = match_tensor(&in, &peft->tensors.tensors[i]);
    if (status == DUNLIN_OK)
        status = check_depth(&in);
    if (status == DUNLIN_OK)
        status = read_changes(&in, most_bytes, adapter);
    free(in.pairs);
    return status;
}
