#include "api/vllm/verdicts.h"

#include "base/log.h"
#include "base/words.h"

#include <stdio.h>

const dn_vllm_setting *dn_vllm_setting_named(const dn_vllm_setting *table, const char *name)
{
    while (table->name && strcmp(table->name, name) != 0)
        table++;
    return table->name ? table : NULL;
}

static const char *text_of(json_object *value)
{
    return json_object_is_type(value, json_type_string) ? json_object_get_string(value)
                                                        : dn_json_shown(value);
}

static bool is_unset(json_object *value)
{
    return !value || dn_among("|None|false|[]|{}", text_of(value));
}

static bool is_harmless(const char *harmless, json_object *value)
{
    if (json_object_is_type(value, json_type_object)) {
        json_object_iter entry;
        json_object_object_foreachC(value, entry)
        {
            char member[128];
            snprintf(member, sizeof member, "%s=%s", entry.key, text_of(entry.val));
            if (dn_among(harmless, member))
                return true;
        }
        return false;
    }
    if (!json_object_is_type(value, json_type_array))
        return dn_among(harmless, text_of(value));
    for (size_t i = 0; i < dn_json_length(value); i++)
        if (!dn_among(harmless, text_of(json_object_array_get_idx(value, i))))
            return false;
    return true;
}

void dn_add_refusal(dn_verdicts *verdicts, const char *text)
{
    dn_buffer_printf(&verdicts->refusals, "%s%s", verdicts->refusals.length ? "\n" : "", text);
}

void dn_judge_setting(dn_verdicts *verdicts, const dn_vllm_setting *setting, const char *origin,
                      json_object *value)
{
    const char *harmless = setting->harmless;
    if (harmless && is_unset(value))
        return;
    if (!harmless || is_harmless(harmless, value)) {
        if (!verdicts->quiet)
            dn_log(DUNLIN_LOG_INFO, "%s has no effect: %s", origin, setting->reason);
        return;
    }
    /* The value is not shown, since it may hold a secret. */
    dn_add_refusal(verdicts, origin);
    if (*harmless)
        dn_buffer_printf(&verdicts->refusals, " can only be %s: %s", harmless, setting->reason);
    else
        dn_buffer_printf(&verdicts->refusals, " is not supported: %s", setting->reason);
}
