/* dunlin_check: every built-in case on one device, as a JSON report. */
#include "api/check/cases.h"
#include "api/device.h"
#include "base/floats.h"
#include "base/log.h"

#include <math.h>

typedef struct {
    dn_device_choice choice;
    dn_device *cpu;
    dn_buffer report;
    bool passed;
} checking;

static void add_text(dn_buffer *out, const char *key, const char *text)
{
    dn_buffer_printf(out, "\"%s\":", key);
    dn_json_append_string(out, text);
    dn_buffer_append_byte(out, ',');
}

/* In two digits, without printf's decimal point, which is the locale's. */
static void add_figure(dn_buffer *out, const char *key, double value, bool is_known)
{
    if (!is_known || !isfinite(value)) {
        add_text(out, key, NULL);
        return;
    }
    int exponent = value > 0 ? (int)floor(log10(value)) - 1 : 0;
    dn_buffer_printf(out, "\"%s\":%lde%d,", key, lround(value / pow(10, exponent)), exponent);
}

/* NULL if it passed. */
static const char *fault_of(const dn_check_result *result, const dn_device_choice *choice,
                            dunlin_error *text)
{
    if (fmax(result->from_cpu, result->from_specification) > result->tolerance)
        return "the logits are wrong";
    if (!result->keeps_bits && dn_device_promises_bits(choice))
        return "the bits changed with the batch";
    if (!result->wrong_draw)
        return NULL;
    dn_error_set(text, DUNLIN_ERROR_NUMERIC, NULL, "%s is wrong", result->wrong_draw);
    return text->message;
}

static dunlin_status check_case(checking *job, const dn_check_case *each, dunlin_error *error)
{
    dn_check_result result;
    dunlin_error failure;
    dunlin_status status =
        dn_check_pattern(&each->pattern, job->choice.device, job->cpu, &result, &failure);
    if (status == DUNLIN_ERROR_MEMORY || status == DUNLIN_ERROR_STOPPED)
        return dn_fail(error, status, "%s", failure.message);
    bool ran = status == DUNLIN_OK;
    const char *fault = ran ? fault_of(&result, &job->choice, &failure) : failure.message;
    job->passed &= !fault;

    dn_buffer *out = &job->report;
    dn_buffer_append_byte(out, '{');
    add_text(out, "name", each->name);
    add_figure(out, "difference", fmax(result.from_cpu, result.from_specification), ran);
    add_figure(out, "difference_from_cpu", result.from_cpu, ran);
    add_figure(out, "difference_from_specification", result.from_specification, ran);
    add_figure(out, "tolerance", result.tolerance, ran);
    add_text(out, "fault", fault);
    dn_buffer_printf(out, "\"same_bits\":%s,\"right_draws\":%s,\"passed\":%s}",
                     result.keeps_bits ? "true" : "false",
                     ran && !result.wrong_draw ? "true" : "false", fault ? "false" : "true");
    return DUNLIN_OK;
}

static size_t count_cases(const char *only)
{
    size_t count = 0;
    for (const dn_check_case *each = dn_check_cases; each->name; each++)
        count += strcasestr(each->name, only) != NULL;
    return count;
}

static dunlin_status check_cases(checking *job, const char *only, dunlin_error *error)
{
    dn_buffer *out = &job->report;
    dn_buffer_append_byte(out, '{');
    add_text(out, "device", job->choice.device->name);
    add_text(out, "device_description", job->choice.device->description);
    dn_buffer_append_text(out, "\"cases\":[");
    size_t done = 0;
    for (const dn_check_case *each = dn_check_cases; each->name; each++) {
        if (!strcasestr(each->name, only))
            continue;
        dn_buffer_append_text(out, done++ ? "," : "");
        dn_log(DUNLIN_LOG_INFO, "checking %zu of %zu: %s", done, count_cases(only), each->name);
        DN_TRY(check_case(job, each, error));
    }
    dn_buffer_printf(out, "],\"passed\":%s}", job->passed ? "true" : "false");
    return out->failed ? dn_fail_memory(error) : DUNLIN_OK;
}

static dunlin_status check(checking *job, const dn_options *options, dunlin_error *error)
{
    if (count_cases(options->only) == 0)
        return dn_fail_field(error, "only", "no case has \"%.60s\" in its name", options->only);
    DN_TRY(dn_device_choose(options, NULL, NULL, &job->choice, error));
    dn_device_announce(&job->choice, options);
    DN_TRY(dn_device_attach_cpu(&job->cpu, error));
    return check_cases(job, options->only, error);
}

dunlin_status dunlin_check(const char *options_json, char **report_json, dunlin_error *error)
{
    DN_DEFAULT_FLOATS;
    checking job = {.passed = true};
    dn_options options;
    dunlin_status status = dn_options_parse_for_check(options_json, &options, error);
    if (status == DUNLIN_OK)
        status = check(&job, &options, error);
    *report_json = status == DUNLIN_OK ? dn_buffer_take(&job.report) : NULL;
    dn_buffer_free(&job.report);
    dn_device_detach(job.cpu);
    dn_device_choice_free(&job.choice);
    json_object_put(options.json);
    return status;
}
