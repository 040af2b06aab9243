/* GET /tokenizer_info: the tokenizer's settings, with each token as its text. */
#include "server/routes/routes.h"

#include <stdio.h>
#include <string.h>

/* Replaces each token's object at or below `value` by its content. Gives the replacement of `value`
 * itself, or NULL. */
static json_object *flatten(json_object *value)
{
    if (dn_json_text(value, "content"))
        return json_object_get(dn_json_get(value, "content"));
    json_object *text;
    for (size_t i = 0; i < dn_json_length(value); i++)
        if ((text = flatten(json_object_array_get_idx(value, i))))
            json_object_array_put_idx(value, i, text);
    json_object_iter member;
    if (json_object_is_type(value, json_type_object))
        json_object_object_foreachC(value, member)
        {
            if ((text = flatten(member.val)))
                json_object_object_add(value, member.key, text); /* in place, so it cannot fail */
        }
    return NULL;
}

/* The files may leave these to the tokenizer's class. */
static dunlin_status name_roles(json_object *info, const json_object *report, dunlin_error *error)
{
    static const char *const roles[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                        "pad_token", "cls_token", "mask_token"};
    for (size_t i = 0; i < DN_COUNT(roles); i++) {
        char key[32];
        snprintf(key, sizeof key, "%s_id", roles[i]);
        json_object *id = dn_json_get(report, key);
        json_object *name = id ? json_object_array_get_idx(dn_json_get(report, "tokens"),
                                                           json_object_get_uint64(id))
                               : NULL;
        if (name)
            DN_TRY(dn_json_set(info, roles[i], json_object_get(name), error));
    }
    return DUNLIN_OK;
}

static dunlin_status gather(json_object *info, json_object *report, dunlin_error *error)
{
    json_object *config = dn_json_get(report, "tokenizer_config");
    json_object *templates = dn_json_get(report, "chat_templates");
    json_object *usual = dn_json_get(templates, "default");
    if (config)
        DN_TRY(dn_json_merge(info, config, error));
    json_object_put(flatten(info));
    json_object_object_del(info, "vocab_file");
    json_object_object_del(info, "merges_file");
    if (usual)
        DN_TRY(dn_json_set(info, "chat_template", json_object_get(usual), error));
    return name_roles(info, report, error);
}

static dunlin_status describe(const dunlin_model *model, dn_buffer *out, dunlin_error *error)
{
    char *text;
    json_object *report;
    DN_TRY(dunlin_describe_tokenizer(model, true, &text, error));
    dunlin_status status =
        dn_json_parse(text, strlen(text), "the tokenizer's report", &report, error);
    dunlin_free(text);
    DN_TRY(status);
    json_object *info = json_object_new_object();
    status = info ? gather(info, report, error) : dn_fail_memory(error);
    if (status == DUNLIN_OK)
        dn_json_append(out, info);
    json_object_put(info);
    json_object_put(report);
    if (!out->failed)
        return status;
    dn_buffer_free(out);
    return dn_fail_memory(error);
}

static dunlin_status handle(dn_call *call, dunlin_error *error)
{
    dn_service *service = call->service;
    if (!service->settings.shows_tokenizer) {
        call->refusal.status = 404;
        return dn_fail(error, DUNLIN_ERROR_NOT_FOUND,
                       "%s needs a server that runs with --enable-tokenizer-info-endpoint",
                       call->route->path);
    }
    if (service->tokenizer_info.length == 0)
        DN_TRY(describe(service->model, &service->tokenizer_info, error));
    dn_buffer_append(&call->reply, service->tokenizer_info.data, service->tokenizer_info.length);
    return DUNLIN_OK;
}

const dn_route dn_route_tokenizer_info = {.path = "/tokenizer_info", .handle = handle};
