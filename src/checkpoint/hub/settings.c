#include "checkpoint/hub/settings.h"

#include "base/environment.h"
#include "base/file.h"
#include "base/log.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

enum { MAX_TOKEN_BYTES = 16384, DEFAULT_SECONDS = 20, MAX_SECONDS = 86400 };

const char *dn_hub_variable(const char *name, const char *other_name)
{
    const char *value = dn_variable(name);
    return value ? value : dn_variable(other_name);
}

static bool is_true(const char *value)
{
    return value && (strcmp(value, "1") == 0 || strcasecmp(value, "on") == 0 ||
                     strcasecmp(value, "yes") == 0 || strcasecmp(value, "true") == 0);
}

static double seconds(const char *name)
{
    const char *text = dn_variable(name);
    double value = text ? strtod(text, NULL) : 0;
    return value > 0 ? fmin(value, MAX_SECONDS) : DEFAULT_SECONDS;
}

/* The path `chosen`, or else `name` in the Hugging Face home folder. */
static char *chosen_or_in_home(const char *chosen, const char *name)
{
    if (chosen)
        return dn_expand_path(chosen, "");
    const char *home = dn_variable("HF_HOME");
    char *folder = home ? dn_expand_path(home, "") : dn_in_user_cache("/huggingface");
    char *path = folder ? dn_format("%s/%s", folder, name) : NULL;
    free(folder);
    return path;
}

static dunlin_status set_token(dn_hub_settings *settings, const char *text, const char *origin,
                               dunlin_error *error)
{
    while (isspace((unsigned char)*text))
        text++;
    size_t length = strlen(text);
    while (length > 0 && isspace((unsigned char)text[length - 1]))
        length--;
    if (length == 0)
        return DUNLIN_OK;
    /* A line break would end the header that carries the token. */
    for (size_t i = 0; i < length; i++)
        if (text[i] < '!' || text[i] > '~')
            return dn_fail(error, DUNLIN_ERROR_INVALID,
                           "the token from %s must be one word of ASCII; copy it again", origin);
    settings->token_origin = origin;
    settings->token = strndup(text, length);
    return settings->token ? DUNLIN_OK : dn_fail_memory(error);
}

static dunlin_status read_token_file(dn_hub_settings *settings, dunlin_error *error)
{
    char *path = chosen_or_in_home(dn_variable("HF_TOKEN_PATH"), "token");
    if (!path)
        return dn_fail_memory(error);
    dn_buffer text = {0};
    dunlin_error unread;
    dunlin_status status = DUNLIN_OK;
    if (dn_read_text(path, MAX_TOKEN_BYTES, &text, &unread) == DUNLIN_OK)
        status = set_token(settings, text.data, "the token file", error);
    else if (unread.status != DUNLIN_ERROR_NOT_FOUND)
        dn_log(DUNLIN_LOG_WARNING, "going on without a hub token: %s", unread.message);
    dn_buffer_free(&text);
    free(path);
    return status;
}

static dunlin_status read_token(const char *given, dn_hub_settings *settings, dunlin_error *error)
{
    static const char *const names[] = {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"};
    if (given && *given)
        return set_token(settings, given, "the options", error);
    if (is_true(dn_variable("HF_HUB_DISABLE_IMPLICIT_TOKEN")))
        return DUNLIN_OK;
    for (size_t i = 0; i < DN_COUNT(names); i++) {
        const char *value = dn_variable(names[i]);
        if (value)
            return set_token(settings, value, names[i], error);
    }
    return read_token_file(settings, error);
}

dunlin_status dn_hub_settings_read(const dn_hub_options *options, dn_hub_settings *settings,
                                   dunlin_error *error)
{
    const char *root = options->download_dir && *options->download_dir
                           ? options->download_dir
                           : dn_hub_variable("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE");
    const char *endpoint = dn_variable("HF_ENDPOINT");
    *settings = (dn_hub_settings){
        .cache_root = chosen_or_in_home(root, "hub"),
        .endpoint = strdup(endpoint ? endpoint : "https://huggingface.co"),
        .offline = is_true(dn_hub_variable("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE")),
        .answer_seconds = seconds("HF_HUB_ETAG_TIMEOUT"),
        .stall_seconds = seconds("HF_HUB_DOWNLOAD_TIMEOUT"),
    };
    if (!settings->cache_root || !settings->endpoint)
        return dn_fail_memory(error);
    for (size_t end = strlen(settings->endpoint); end && settings->endpoint[end - 1] == '/'; end--)
        settings->endpoint[end - 1] = '\0';
    return settings->offline ? DUNLIN_OK : read_token(options->token, settings, error);
}

void dn_hub_settings_free(dn_hub_settings *settings)
{
    free(settings->cache_root);
    free(settings->endpoint);
    free(settings->token);
}
