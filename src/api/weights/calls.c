/* Sleeping, waking and taking new weights, as dunlin.h offers them. */
#include "api/preparation.h"
#include "api/weights/residence.h"
#include "api/weights/successor.h"
#include "base/floats.h"
#include "base/log.h"
#include "base/words.h"

enum { WEIGHTS = 1, KV_CACHE = 2, ALL_TAGS = WEIGHTS | KV_CACHE };

/* One call. */
typedef struct {
    dunlin_model *model;
    dn_hold_mode mode;
    int64_t level;
    unsigned tags;
    const char *name;
    dunlin_model *successor; /* until it is handed on */
} change;

typedef dunlin_status change_maker(change *asked, dunlin_error *error);

static void restart_engine(dunlin_model *model)
{
    dn_tower_setup tower = {0};
    if (dn_runs_tower(&model->vision))
        tower = dn_vision_tower(&dn_weights_holder(model)->vision, &model->plan, &model->options);
    dn_engine_restart(model->engine, model->executor, tower);
}

/* The host's memory is where level 1 keeps weights, so there only the cache goes, if it can go
 * alone. Elsewhere the open files are the copy. */
static dunlin_status free_memory(void *context, dunlin_error *error)
{
    (void)error;
    const change *asked = context;
    dunlin_model *model = asked->model;
    const dn_device *device = model->plan.executor.device;
    restart_engine(model);
    if (model->executor && (asked->level == 2 || !device->is_host || !device->kind->discard_pages))
        dn_residence_unload(model);
    restart_engine(model);
    dn_engine_trim(model->engine);
    return DUNLIN_OK;
}

static dunlin_status fall_asleep(change *asked, dunlin_error *error)
{
    dunlin_model *model = asked->model;
    dn_weights_state *state = &model->weights;
    if (asked->level > 0 && !model->options.may_sleep)
        return dn_fail_field(error, "enable_sleep_mode",
                             "to sleep at level %d, open the model with enable_sleep_mode",
                             (int)asked->level);
    dn_engine_hold(model->engine, asked->mode);
    state->level = state->sleeps && state->level > asked->level ? state->level : asked->level;
    state->sleeps = true;
    if (asked->level == 0)
        return DUNLIN_OK;
    state->unwoken = ALL_TAGS;
    return dn_engine_call(model->engine, free_memory, asked, error);
}

static dunlin_status replace_weights(void *context, dunlin_error *error)
{
    change *asked = context;
    dunlin_model *model = asked->model, *successor = asked->successor;
    bool was_loaded = model->executor != NULL;
    asked->successor = NULL;
    restart_engine(model);
    dunlin_status status = dn_residence_replace(model, successor, asked->name, error);
    restart_engine(model);
    if (status != DUNLIN_OK && was_loaded && !model->executor) {
        dn_error_prefix(error, "the old weights are lost, and the new ones failed");
        dn_engine_fail(model->engine, error);
    }
    return status;
}

static dunlin_status reload(change *asked, dunlin_error *error)
{
    dunlin_model *model = asked->model;
    dunlin_status status = dn_successor_find(model, asked->name, &asked->successor, error);
    if (status == DUNLIN_OK) {
        dn_engine_hold(model->engine, asked->mode);
        status = dn_engine_call(model->engine, replace_weights, asked, error);
        if (!model->weights.sleeps)
            dn_engine_resume(model->engine);
    }
    dunlin_close(asked->successor);
    if (status == DUNLIN_OK)
        dn_log(DUNLIN_LOG_INFO, "took the weights of %s", dn_weights_holder(model)->weights.name);
    return status;
}

static dunlin_status load_weights(void *context, dunlin_error *error)
{
    dunlin_status status = dn_residence_load(context, error);
    restart_engine(context);
    return status;
}

/* Nothing is loaded before the last tag, so weights that come in between are read only once. */
static dunlin_status wake_up(change *asked, dunlin_error *error)
{
    dunlin_model *model = asked->model;
    dn_weights_state *state = &model->weights;
    state->unwoken &= ~asked->tags;
    if (!state->sleeps || state->unwoken)
        return DUNLIN_OK;
    /* Level 2 has given up the old values, so it takes what the files now hold. */
    if (!model->executor && state->level == 2 && dn_model_files_changed(dn_weights_holder(model)))
        DN_TRY(reload(asked, error));
    if (!model->executor)
        DN_TRY(dn_engine_call(model->engine, load_weights, model, error));
    state->sleeps = false;
    dn_engine_resume(model->engine);
    return DUNLIN_OK;
}

static void read_tags(dn_fields *fields, change *asked)
{
    json_object *tags = dn_field_array(fields, "tags");
    asked->tags = dn_json_length(tags) ? 0 : ALL_TAGS;
    for (size_t i = 0; i < dn_json_length(tags); i++) {
        json_object *tag = json_object_array_get_idx(tags, i);
        const char *text =
            json_object_is_type(tag, json_type_string) ? json_object_get_string(tag) : "";
        if (!dn_among("weights|kv_cache|scheduling", text))
            dn_fields_reject(fields, "tags", "weights, kv_cache or scheduling", tag);
        asked->tags |= strcmp(text, "weights") == 0    ? WEIGHTS
                       : strcmp(text, "kv_cache") == 0 ? KV_CACHE
                                                       : 0;
    }
}

/* `keys` are those that the call takes, as "a|b". */
static dunlin_status read_options(const char *text, const char *keys, change *asked,
                                  dunlin_error *error)
{
    static const char *const modes[] = {
        [DN_HOLD_ABORT] = "abort", [DN_HOLD_WAIT] = "wait", [DN_HOLD_KEEP] = "keep"};
    json_object *options;
    DN_TRY(dn_parse_options_text(text, "the options", &options, error));
    dn_fields fields = {options, error, DUNLIN_OK};
    json_object_iter entry;
    json_object_object_foreachC(options, entry)
    {
        if (!dn_among(keys, entry.key))
            dn_fields_fail(&fields, entry.key, "unknown option \"%.60s\"; this call takes %s",
                           entry.key, keys);
    }
    asked->mode = dn_field_choice(&fields, "mode", asked->mode, modes, DN_COUNT(modes));
    asked->level = dn_field_integer(&fields, "level", 1, 0, 2);
    read_tags(&fields, asked);
    json_object_put(options);
    return fields.status;
}

static dunlin_status make_change(change asked, change_maker *make, const char *options_json,
                                 const char *keys, dunlin_error *error)
{
    DN_DEFAULT_FLOATS;
    dunlin_error unread;
    error = error ? error : &unread;
    DN_TRY(dn_engine_health(asked.model->engine, error));
    DN_TRY(read_options(options_json, keys, &asked, error));
    pthread_mutex_lock(&asked.model->weights.turn);
    dunlin_status status = make(&asked, error);
    pthread_mutex_unlock(&asked.model->weights.turn);
    return status;
}

dunlin_status dunlin_sleep(dunlin_model *model, const char *options_json, dunlin_error *error)
{
    return make_change((change){model, DN_HOLD_ABORT}, fall_asleep, options_json, "level|mode",
                       error);
}

dunlin_status dunlin_wake_up(dunlin_model *model, const char *options_json, dunlin_error *error)
{
    return make_change((change){model, DN_HOLD_KEEP}, wake_up, options_json, "tags", error);
}

bool dunlin_is_sleeping(const dunlin_model *model)
{
    return model->weights.sleeps;
}

dunlin_status dunlin_reload_weights(dunlin_model *model, const char *name, const char *options_json,
                                    dunlin_error *error)
{
    return make_change((change){model, DN_HOLD_WAIT, .name = name}, reload, options_json, "mode",
                       error);
}
