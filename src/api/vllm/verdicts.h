/* What becomes of vLLM's settings that Dunlin does not have. One that can change no answer, limit
 * or access rule is accepted with a notice, and any other is refused. */
#ifndef DUNLIN_API_VLLM_VERDICTS_H
#define DUNLIN_API_VLLM_VERDICTS_H

#include "base/json.h"

/* How a command line writes the value. */
typedef enum { DN_VLLM_SWITCH, DN_VLLM_VALUE, DN_VLLM_LIST, DN_VLLM_OBJECT } dn_vllm_form;

/* Tables of these end with a row without a name. */
typedef struct {
    const char *name;
    dn_vllm_form form;
    /* NULL if every value is harmless. Otherwise those that are, as "a|b", beside false and empty
     * ones. All of a list's items must be there, and one of an object's members, as key=value. */
    const char *harmless;
    const char *reason;
    const char *short_name;
} dn_vllm_setting;

#define DN_IDLE(name_, form_, reason_) .name = (name_), .form = DN_VLLM_##form_, .reason = (reason_)
#define DN_ONLY(name_, form_, harmless_, reason_)                                                  \
    DN_IDLE(name_, form_, reason_), .harmless = (harmless_)
#define DN_REFUSED(name_, form_, reason_) DN_ONLY(name_, form_, "", reason_)

enum { DN_MAX_VLLM_SETTINGS = 320 }; /* in a table */
extern const dn_vllm_setting dn_vllm_engine_arguments[];

const dn_vllm_setting *dn_vllm_setting_named(const dn_vllm_setting *table, const char *name);

/* Start from {0}, and free `refusals`. */
typedef struct {
    bool quiet;         /* gives no notices */
    dn_buffer refusals; /* a line for each */
} dn_verdicts;

/* Logs a notice or adds a refusal. `origin` is the name as the user wrote it. */
void dn_judge_setting(dn_verdicts *verdicts, const dn_vllm_setting *setting, const char *origin,
                      json_object *value);
void dn_add_refusal(dn_verdicts *verdicts, const char *text);

#endif
