#include "checkpoint/hub/remote.h"

#include "base/buffer.h"

#include <string.h>

enum { MAX_LISTING_BYTES = 64 << 20 };

static void append_escaped(dn_buffer *path, const char *text, bool keep_slashes)
{
    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        bool plain = (*c >= 'a' && *c <= 'z') || (*c >= 'A' && *c <= 'Z') ||
                     (*c >= '0' && *c <= '9') || strchr("-._~", *c) || (*c == '/' && keep_slashes);
        if (plain)
            dn_buffer_append_byte(path, (char)*c);
        else
            dn_buffer_printf(path, "%%%02X", *c);
    }
}

static dunlin_status fail_for_access(const dn_hub_remote *remote, bool gated, long status,
                                     dunlin_error *error)
{
    const char *origin = dn_http_origin(remote->http), *id = remote->id;
    const char *token_origin = remote->settings->token_origin;
    if (gated && token_origin)
        return dn_fail(error, DUNLIN_ERROR_NOT_FOUND,
                       "%s is gated, and the token from %s has no access to it; ask for access at "
                       "%s/%s",
                       id, token_origin, origin, id);
    if (gated)
        return dn_fail(error, DUNLIN_ERROR_NOT_FOUND,
                       "%s is gated; ask for access at %s/%s, then set HF_TOKEN to your token", id,
                       origin, id);
    /* The hub does not tell a private model from one that does not exist. */
    return dn_fail(error, DUNLIN_ERROR_NOT_FOUND,
                   "%s is neither a folder nor a model that %s offers (HTTP %ld); check the "
                   "spelling, and for a private model %s%s",
                   id, origin, status, token_origin ? "the token from " : "set HF_TOKEN",
                   token_origin ? token_origin : "");
}

/* Quotes none of the server's text, which could echo the token. `file` is NULL for a listing. */
static dunlin_status explain(const dn_hub_remote *remote, const dn_http_reply *reply,
                             const char *revision, const char *file, dunlin_error *error)
{
    const char *origin = dn_http_origin(remote->http), *id = remote->id, *code = reply->error_code;
    long status = reply->status;
    if (status == 200 || status == 206)
        return DUNLIN_OK;
    bool gated = strcmp(code, "GatedRepo") == 0;
    bool unexplained_404 = status == 404 && strcmp(code, "RepoNotFound") != 0;
    if (strcmp(code, "RevisionNotFound") == 0)
        return dn_fail(error, DUNLIN_ERROR_NOT_FOUND,
                       "%s has no revision %s; name a branch, a tag or a commit", id, revision);
    if (unexplained_404 && file)
        return dn_fail(error, DUNLIN_ERROR_NOT_FOUND, "%s does not have %s of %s", origin, file,
                       id);
    if (unexplained_404 && strcmp(revision, "main") != 0)
        return dn_fail(error, DUNLIN_ERROR_NOT_FOUND,
                       "%s does not have revision %s of %s; check the spelling of both", origin,
                       revision, id);
    if (gated || status == 401 || status == 404 || (status == 403 && !file))
        return fail_for_access(remote, gated, status, error);
    if (status == 429 && reply->wait_seconds > 0)
        return dn_fail(error, DUNLIN_ERROR_NETWORK,
                       "%s limits the rate of requests (HTTP 429); try %s again in %lld s%s",
                       origin, id, (long long)reply->wait_seconds,
                       remote->settings->token ? "" : ", or set HF_TOKEN");
    return dn_fail(error, DUNLIN_ERROR_NETWORK, "%s answered HTTP %ld for %s of %s; %s", origin,
                   status, file ? file : "the files", id,
                   status == 403 ? "check the token and any proxy" : "try again later");
}

/* Asks for a file or, without one, for the listing. */
static dunlin_status ask(dn_hub_remote *remote, const char *revision, const char *file,
                         dn_http_request request, dn_http_reply *reply, dunlin_error *error)
{
    if (remote->settings->offline)
        return dn_fail(error, DUNLIN_ERROR_NOT_FOUND,
                       "HF_HUB_OFFLINE is set; unset it to allow a download");
    if (!remote->http)
        DN_TRY(dn_http_open(remote->settings, &remote->http, error));
    dn_buffer path = {0};
    dn_buffer_printf(&path, file ? "%s/resolve/" : "api/models/%s/revision/", remote->id);
    append_escaped(&path, revision, false);
    if (file) {
        dn_buffer_append_byte(&path, '/');
        append_escaped(&path, file, true);
    }
    request.path = path.data;
    dunlin_status status =
        path.failed ? dn_fail_memory(error) : dn_http_send(remote->http, &request, reply, error);
    dn_buffer_free(&path);
    return status == DUNLIN_OK ? explain(remote, reply, revision, file, error) : status;
}

static dunlin_status collect(void *user, uint64_t offset, const char *bytes, size_t length,
                             dunlin_error *error)
{
    dn_buffer *text = user;
    if (offset + length > MAX_LISTING_BYTES)
        return dn_fail(error, DUNLIN_ERROR_NETWORK,
                       "the hub's list of files is larger than the limit of %d MiB",
                       MAX_LISTING_BYTES >> 20);
    if (offset < text->length)
        dn_buffer_truncate(text, offset); /* a new try */
    dn_buffer_append(text, bytes, length);
    return text->failed ? dn_fail_memory(error) : DUNLIN_OK;
}

static dunlin_status read_listing(const dn_hub_remote *remote, const json_object *info,
                                  const char *revision, dn_hub_listing *listing,
                                  dunlin_error *error)
{
    const char *commit = dn_json_text(info, "sha");
    json_object *siblings = dn_json_get(info, "siblings");
    if (!commit || !dn_hub_is_commit(commit) || !json_object_is_type(siblings, json_type_array) ||
        (dn_hub_is_commit(revision) && strcmp(commit, revision) != 0))
        return dn_fail(error, DUNLIN_ERROR_NETWORK,
                       "%s did not answer with the files of %s; check HF_ENDPOINT, any proxy, and "
                       "whether this network wants a login",
                       dn_http_origin(remote->http), remote->id);
    json_object *files = json_object_new_object();
    bool stored = files != NULL;
    for (size_t i = 0; stored && i < json_object_array_length(siblings); i++) {
        const char *name = dn_json_text(json_object_array_get_idx(siblings, i), "rfilename");
        if (name && dn_hub_is_inner_path(name))
            stored = json_object_object_add(files, name, NULL) == 0;
    }
    if (!stored) {
        json_object_put(files);
        return dn_fail_memory(error);
    }
    memcpy(listing->commit, commit, sizeof listing->commit);
    listing->files = files;
    return DUNLIN_OK;
}

dunlin_status dn_hub_list(dn_hub_remote *remote, const char *revision, bool hurried,
                          dn_hub_listing *listing, dunlin_error *error)
{
    dn_buffer text = {0};
    dn_http_request request = {.sink = collect, .user = &text, .hurried = hurried};
    dn_http_reply reply;
    dunlin_status status = ask(remote, revision, NULL, request, &reply, error);
    if (status == DUNLIN_OK) {
        /* What does not parse leaves NULL, which read_listing explains. */
        json_object *info = NULL;
        status = dn_json_parse(text.data ? text.data : "", text.length, "", &info, error);
        if (status != DUNLIN_ERROR_MEMORY)
            status = read_listing(remote, info, revision, listing, error);
        json_object_put(info);
    }
    dn_buffer_free(&text);
    return status;
}

dunlin_status dn_hub_describe(dn_hub_remote *remote, const char *commit, bool hurried,
                              dn_hub_file *file, dunlin_error *error)
{
    dn_http_reply reply;
    DN_TRY(ask(remote, commit, file->name, (dn_http_request){.hurried = hurried}, &reply, error));
    if (!dn_hub_is_etag(reply.etag) || reply.size < 0)
        return dn_fail(error, DUNLIN_ERROR_NETWORK,
                       "%s gave no usable ETag and size for %s of %s; check HF_ENDPOINT and any "
                       "proxy",
                       dn_http_origin(remote->http), file->name, remote->id);
    memcpy(file->etag, reply.etag, sizeof file->etag);
    file->size = (uint64_t)reply.size;
    return DUNLIN_OK;
}

dunlin_status dn_hub_read(dn_hub_remote *remote, const char *commit, const char *file,
                          uint64_t from, dn_http_sink *sink, void *user, dunlin_error *error)
{
    dn_http_request request = {.sink = sink, .user = user, .is_download = true, .from = from};
    dn_http_reply reply;
    return ask(remote, commit, file, request, &reply, error);
}
