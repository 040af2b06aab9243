/* `dunlin cache`: lists, verifies and prunes what Dunlin keeps in its own folder. */
#include "base/environment.h"
#include "base/file.h"
#include "cache/kept/weight_writer.h"
#include "cli/commands.h"
#include "cli/run/terminal.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
    const char *text;
    bool verifies, prunes, takes_all, prints_json;
    size_t count, bytes, faults;
    dn_buffer json;
} survey;

typedef struct {
    const char *kind, *path;
    size_t bytes;
    const char *checkpoint, *summary; /* or NULL */
    const char *fault;                /* why it is of no use, or NULL */
} entry;

/* Folders of small files, each of which is one entry. Their names start with hexadecimal digits. */
static const struct {
    const char *kind, *folder;
} COLLECTIONS[] = {{"executables", "/executables/"}, {"checksums", "/checksums/"}};

/* A folder in the hub's cache is shown as its repository. */
static void append_model(dn_buffer *out, const char *folder)
{
    static const char mark[] = "/models--";
    const char *at = strstr(folder, mark), *end = at ? strstr(at, "/snapshots/") : NULL;
    const char *owner = end ? at + strlen(mark) : NULL, *dashes = end ? strstr(owner, "--") : NULL;
    if (dashes && dashes < end)
        dn_buffer_printf(out, "%.*s/%.*s", (int)(dashes - owner), owner, (int)(end - dashes - 2),
                         dashes + 2);
    else
        dn_buffer_append_text(out, folder);
}

static void add_json(survey *job, const entry *item)
{
    const char *members[][2] = {{"kind", item->kind},
                                {"path", item->path},
                                {"model", item->checkpoint},
                                {"summary", item->summary},
                                {"fault", item->fault}};
    dn_buffer_printf(&job->json, "%s{\"bytes\":%zu", job->count ? "," : "", item->bytes);
    for (size_t i = 0; i < DN_COUNT(members); i++) {
        dn_buffer_printf(&job->json, ",\"%s\":", members[i][0]);
        dn_json_append_string(&job->json, members[i][1]);
    }
    dn_buffer_append_byte(&job->json, '}');
}

static void show(survey *job, const entry *item)
{
    dn_buffer line = {0};
    dn_buffer_printf(&line, "%-12s%9s  %s\n", item->kind, dn_format_bytes((double)item->bytes).text,
                     item->path);
    if (item->checkpoint)
        dn_buffer_printf(&line, "%23s%s: %s\n", "", item->checkpoint, item->summary);
    if (item->fault)
        dn_buffer_printf(&line, "%23sof no use: %s\n", "", item->fault);
    if (job->prints_json)
        add_json(job, item);
    else if (!line.failed)
        dn_show_text(stdout, line.data, line.length);
    dn_buffer_free(&line);
    job->count++;
    job->bytes += item->bytes;
    job->faults += item->fault != NULL;
}

static bool is_wanted(const survey *job, const entry *item)
{
    return !job->text || strcasestr(item->path, job->text) ||
           (item->checkpoint && strcasestr(item->checkpoint, job->text));
}

static dunlin_status visit_weights(survey *job, const char *path, dunlin_error *error)
{
    struct stat info;
    if (lstat(path, &info) != 0)
        return DUNLIN_OK;
    entry item = {"weights", path, (size_t)info.st_size};
    dn_weight_file file;
    dunlin_error fault;
    dn_buffer model = {0};
    dunlin_status status = dn_weight_file_open(path, &file, &fault);
    if (status == DUNLIN_OK) {
        append_model(&model, file.footer.folder);
        item.checkpoint = model.data;
        item.summary = file.footer.summary;
        item.fault = access(file.footer.folder, F_OK) != 0 && errno == ENOENT
                         ? "its checkpoint is gone"
                         : dn_weight_file_staleness(&file, NULL);
    } else if (status == DUNLIN_ERROR_INVALID || status == DUNLIN_ERROR_NOT_FOUND) {
        item.fault = strrchr(fault.message, ':') ? strrchr(fault.message, ':') + 2 : fault.message;
    } else {
        return dn_fail(error, status, "%s", fault.message);
    }
    bool is_shown = is_wanted(job, &item);
    if (is_shown && !item.fault && job->verifies && !dn_weight_file_is_sound(&file))
        item.fault = "its checksum is wrong";
    dn_weight_file_close(&file);
    is_shown &= !job->prunes || item.fault || job->takes_all;
    status = is_shown && job->prunes && unlink(path) != 0 ? dn_fail_errno(error, "remove", path)
                                                          : DUNLIN_OK;
    if (is_shown && status == DUNLIN_OK)
        show(job, &item);
    dn_buffer_free(&model);
    return status;
}

static int holds_weights(const struct dirent *item)
{
    const char *ending = strrchr(item->d_name, '.');
    return ending && strcmp(ending, DN_WEIGHT_FILE_ENDING) == 0;
}

static dunlin_status visit_weight_folder(survey *job, const char *folder, dunlin_error *error)
{
    struct dirent **items;
    int count = scandir(folder, &items, holds_weights, alphasort);
    if (count < 0)
        return errno == ENOENT ? DUNLIN_OK : dn_fail_errno(error, "list", folder);
    /* Taking a writer's turn clears what a killed one has left. */
    dn_weight_writer writer = {.lock = -1, .fd = -1};
    dunlin_status status = job->prunes ? dn_weight_writer_await(&writer, error) : DUNLIN_OK;
    for (int i = 0; i < count; i++) {
        char *path = dn_format("%s%s", folder, items[i]->d_name);
        if (status == DUNLIN_OK)
            status = path ? visit_weights(job, path, error) : dn_fail_memory(error);
        free(path);
        free(items[i]);
    }
    dn_weight_writer_end(&writer);
    free(items);
    return status;
}

static dunlin_status visit_collection(survey *job, entry item, dunlin_error *error)
{
    if (!is_wanted(job, &item) || (job->prunes && !job->takes_all))
        return DUNLIN_OK;
    DIR *folder = opendir(item.path);
    if (!folder)
        return errno == ENOENT ? DUNLIN_OK : dn_fail_errno(error, "list", item.path);
    dunlin_status status = DUNLIN_OK;
    for (const struct dirent *file; status == DUNLIN_OK && (file = readdir(folder));) {
        struct stat info;
        if (strspn(file->d_name, "0123456789abcdef") == 0 ||
            fstatat(dirfd(folder), file->d_name, &info, AT_SYMLINK_NOFOLLOW) != 0 ||
            S_ISDIR(info.st_mode))
            continue;
        item.bytes += (size_t)info.st_size;
        if (job->prunes && unlinkat(dirfd(folder), file->d_name, 0) != 0 && errno != ENOENT)
            status = dn_fail_errno(error, "remove files in", item.path);
    }
    closedir(folder);
    if (status == DUNLIN_OK && item.bytes)
        show(job, &item);
    return status;
}

static dunlin_status visit_all(survey *job, dunlin_error *error)
{
    char *folder = dn_weight_folder();
    dunlin_status status = folder ? visit_weight_folder(job, folder, error) : dn_fail_memory(error);
    free(folder);
    for (size_t i = 0; status == DUNLIN_OK && i < DN_COUNT(COLLECTIONS); i++) {
        folder = dn_in_own_cache(COLLECTIONS[i].folder);
        status = folder ? visit_collection(job, (entry){COLLECTIONS[i].kind, folder}, error)
                        : dn_fail_memory(error);
        free(folder);
    }
    return status;
}

static dunlin_status print_total(const survey *job, dunlin_error *error)
{
    if (job->json.failed)
        return dn_fail_memory(error);
    if (job->prints_json)
        printf("{\"entries\":[%s],\"bytes\":%zu}\n", job->count ? job->json.data : "", job->bytes);
    else
        printf("%-12s%9s\n", job->prunes ? "Removed" : "In all",
               dn_format_bytes((double)job->bytes).text);
    if (job->verifies && !job->prunes && job->faults)
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "%zu of the entries cannot be used; `dunlin cache prune` removes them",
                       job->faults);
    return DUNLIN_OK;
}

dunlin_status dn_cache_main(const dn_arguments *arguments, dunlin_error *error)
{
    const char *action = arguments->model ? arguments->model : "list";
    if (!dn_among(DN_CACHE_ACTIONS, action))
        return dn_fail_usage(error, "the action must be list, verify or prune, not '%.80s'",
                             action);
    survey job = {.text = arguments->prompt,
                  .prunes = strcmp(action, "prune") == 0,
                  .takes_all = dn_option_on(arguments, "all"),
                  .prints_json = dn_option_on(arguments, "json")};
    if (job.takes_all && !job.prunes)
        return dn_fail_usage(error, "--all is only for prune");
    job.verifies = strcmp(action, "list") != 0 && !job.takes_all;
    dunlin_status status = visit_all(&job, error);
    if (status == DUNLIN_OK)
        status = print_total(&job, error);
    dn_buffer_free(&job.json);
    return status;
}
