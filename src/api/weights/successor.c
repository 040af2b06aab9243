#include "api/weights/successor.h"

#include "api/plan/formats.h"
#include "api/plan/origin.h"
#include "api/preparation.h"

/* Dummy weights give way to real ones, and a revision belongs to one repository. */
static dunlin_status begin(const dunlin_model *holder, const char *name, dunlin_model **successor,
                           dunlin_error *error)
{
    json_object *options;
    DN_TRY(dn_parse_options_text(holder->weights.options_json, "the options", &options, error));
    json_object_object_del(options, "load_format");
    /* A training loop would fill the disk with a packed file for each of its steps. */
    if (holder->options.weight_cache == DN_WEIGHT_CACHE_ON)
        json_object_object_del(options, "weight_cache");
    if (name && strcmp(name, holder->weights.name) != 0)
        json_object_object_del(options, "revision");
    const char *text = dn_json_dump(options);
    dunlin_status status =
        text ? dn_model_begin(name ? name : holder->weights.name, text, successor, error)
             : dn_fail_memory(error);
    json_object_put(options);
    return status;
}

static dunlin_status compare_size(const char *what, size_t found, size_t expected,
                                  dunlin_error *error)
{
    return found == expected
               ? DUNLIN_OK
               : dn_fail(error, DUNLIN_ERROR_INVALID,
                         "its %s is %zu, but the running model's is %zu", what, found, expected);
}

/* Adapters name weights by their places, so the whole table must agree. */
static dunlin_status compare_weights(const dn_model *found, const dn_model *running,
                                     dunlin_error *error)
{
    for (size_t i = 0; i < dn_min(found->weight_count, running->weight_count); i++) {
        const dn_weight *a = &found->weights[i], *b = &running->weights[i];
        if (a->rows.count != b->rows.count || a->columns.count != b->columns.count ||
            a->role != b->role)
            return dn_fail(error, DUNLIN_ERROR_INVALID,
                           "it has %s of %zu by %zu where the running model has %s of %zu by %zu",
                           a->name ? a->name : "a weight", a->rows.count, a->columns.count,
                           b->name ? b->name : "a weight", b->rows.count, b->columns.count);
    }
    return compare_size("count of weights", found->weight_count, running->weight_count, error);
}

/* All that the engine and the adapters have taken from the running model. */
static dunlin_status compare(const dn_blueprint *found, const dn_blueprint *running, size_t length,
                             dunlin_error *error)
{
    const dn_model *a = &found->model, *b = &running->model;
    if (found->family != running->family)
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "its model_type is %s, but the running model's is %s",
                       found->model_type ? found->model_type : "none",
                       running->model_type ? running->model_type : "none");
    dn_page_tables tables_a = dn_page_tables_for(a, false), tables_b = dn_page_tables_for(b, false);
    const struct {
        const char *what;
        size_t found, running;
    } sizes[] = {
        {"vocab_size", a->vocab, b->vocab},
        {"hidden_size", a->width, b->width},
        {"num_hidden_layers", a->layer_count, b->layer_count},
        {"sliding_window", tables_a.window, tables_b.window},
        {"count of page tables", tables_a.count, tables_b.count},
        {"count of page tables without a window", tables_a.full, tables_b.full},
        {"original_max_position_embeddings", a->ropes[0].short_length, b->ropes[0].short_length},
        {"context", dn_min(a->max_positions, length), dn_min(b->max_positions, length)},
        {"width of embedded rows", dn_embedding_width(a), dn_embedding_width(b)},
    };
    for (size_t i = 0; i < DN_COUNT(sizes); i++)
        DN_TRY(compare_size(sizes[i].what, sizes[i].found, sizes[i].running, error));
    return compare_weights(a, b, error);
}

static dunlin_status compare_drafts(const dunlin_model *successor, const dunlin_model *model,
                                    dunlin_error *error)
{
    if (successor->options.speculation.method != model->options.speculation.method)
        return dn_fail(error, DUNLIN_ERROR_INVALID, "it does not bring the running model's draft");
    return dn_has_draft(&model->options)
               ? compare(&successor->draft.blueprint, &model->draft.blueprint, SIZE_MAX, error)
               : DUNLIN_OK;
}

/* The pool keeps its size, whatever the new weights take. */
static dunlin_status adapt_plan(dunlin_model *successor, const dunlin_model *model,
                                dunlin_error *error)
{
    dn_plan *plan = &successor->plan;
    dn_model_setup *models = plan->executor.models;
    DN_TRY(dn_target_setup(&successor->target, &successor->options, &models[DN_TARGET], error));
    if (dn_has_draft(&successor->options))
        DN_TRY(dn_draft_setup(&successor->draft, &successor->options, &models[DN_DRAFT], error));
    DN_TRY(
        dn_set_origins(models, &successor->target, &successor->draft, &successor->options, error));
    plan->footprint = (dn_footprint){0};
    DN_TRY(plan->kind->plan(&plan->executor, &plan->footprint, error));
    DN_TRY(compare_size("size of a KV page", plan->footprint.page_bytes,
                        model->plan.footprint.page_bytes, error));
    return compare_size("size of a recurrent state", plan->footprint.slot_bytes,
                        model->plan.footprint.slot_bytes, error);
}

static dunlin_status adapt_tower(dn_vision *found, const dn_vision *running, dunlin_error *error)
{
    if (!dn_runs_tower(running))
        return DUNLIN_OK;
    if (!dn_has_sight(found))
        return dn_fail(error, DUNLIN_ERROR_INVALID, "the running model takes images, but %s",
                       found->refusal.message);
    DN_TRY(compare_weights(&found->blueprint.model, &running->blueprint.model, error));
    found->setup = running->setup;
    found->setup.models[DN_TARGET].model = &found->blueprint.model;
    found->setup.profile = &found->profile;
    return DUNLIN_OK;
}

static dunlin_status read_and_compare(dunlin_model *successor, const dunlin_model *model,
                                      dunlin_error *error)
{
    size_t length = model->plan.executor.limits.length;
    const dn_blueprint *found = &successor->target.blueprint, *running = &model->target.blueprint;
    DN_TRY(dn_model_draw_from_config(successor, error));
    /* Which spares the download of another model. */
    DN_TRY(compare_size("hidden_size", found->model.width, running->model.width, error));
    successor->plan = model->plan;
    DN_TRY(dn_model_find_weights(successor, error));
    DN_TRY(adapt_tower(&successor->vision, &model->vision, error));
    DN_TRY(compare(found, running, length, error));
    DN_TRY(compare_drafts(successor, model, error));
    return adapt_plan(successor, model, error);
}

dunlin_status dn_successor_find(dunlin_model *model, const char *name, dunlin_model **successor,
                                dunlin_error *error)
{
    const dunlin_model *holder = dn_weights_holder(model);
    *successor = NULL;
    if (model->recipe.pools)
        return dn_fail(error, DUNLIN_ERROR_UNSUPPORTED,
                       "only a model that generates can take new weights, and this one pools");
    dunlin_status status = begin(holder, name, successor, error);
    if (status == DUNLIN_OK)
        status = read_and_compare(*successor, model, error);
    if (status != DUNLIN_OK)
        dn_error_prefix(error, "cannot take the weights of %.300s",
                        name ? name : holder->weights.name);
    return status;
}
