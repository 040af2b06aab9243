#include "server/media/media.h"

#include "base/clock.h"
#include "image/data_url.h"
#include "image/image.h"
#include "server/bounds.h"
#include "server/media/download.h"
#include "text/chat_images.h"

#include <unistd.h>

/* Walks through the images of a body. What is malformed is left for the library to refuse. */
typedef struct {
    json_object *messages;
    size_t message, next_part;
    dn_chat_image image;
    json_object *url;
} cursor;

static cursor first_of(const dn_call *call)
{
    return (cursor){dn_json_get(call->body, "messages")};
}

static bool next_image(cursor *at)
{
    for (; at->message < dn_json_length(at->messages); at->message++, at->next_part = 0) {
        json_object *parts =
            dn_json_get(json_object_array_get_idx(at->messages, at->message), "content");
        while (at->next_part < dn_json_length(parts)) {
            json_object *part = json_object_array_get_idx(parts, at->next_part++);
            if (!dn_is_image_part(part))
                continue;
            at->url = dn_image_part_url(part);
            size_t length = dn_body_text_length(at->url);
            at->image = (dn_chat_image){{length ? json_object_get_string(at->url) : "", length},
                                        at->message,
                                        at->next_part - 1};
            return true;
        }
    }
    return false;
}

static bool lies_elsewhere(const cursor *at)
{
    return at->image.url.length && !dn_is_data_url(at->image.url);
}

static dunlin_status parse(const dn_call *call, const cursor *at, dn_media_source *source,
                           dunlin_error *error)
{
    bool is_whole = strlen(at->image.url.data) == at->image.url.length;
    return dn_media_source_parse(&call->service->settings, is_whole ? at->image.url.data : "",
                                 source, error);
}

/* A request keeps its files to its end, since after preemption the tower may need them again. */
static dunlin_status admit(void *context, size_t bytes, dunlin_error *error)
{
    dn_call *call = context;
    call->image_bytes += bytes;
    size_t of_all = atomic_fetch_add(&call->service->image_bytes, bytes) + bytes;
    if (call->image_bytes > (size_t)DN_MAX_REQUEST_IMAGES_MIB << 20)
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "the request's images are larger than the limit of %d MiB in all",
                       DN_MAX_REQUEST_IMAGES_MIB);
    if (of_all <= (size_t)DN_MAX_HELD_IMAGES_MIB << 20)
        return DUNLIN_OK;
    call->refusal.status = 429;
    return dn_fail(error, DUNLIN_ERROR_INVALID,
                   "the server already holds its limit of %d MiB of images; try again shortly",
                   DN_MAX_HELD_IMAGES_MIB);
}

void dn_release_media(dn_call *call)
{
    atomic_fetch_sub(&call->service->image_bytes, call->image_bytes);
    call->image_bytes = 0;
    call->lacks_media = false;
}

static dunlin_status note_image(dn_call *call, const cursor *at, dunlin_error *error)
{
    if (!lies_elsewhere(at))
        return admit(call, at->image.url.length / 4 * 3, error);
    call->lacks_media = true;
    dn_media_source source;
    dunlin_status status = parse(call, at, &source, error);
    dn_media_source_free(&source);
    return status;
}

dunlin_status dn_find_media(dn_call *call, dunlin_error *error)
{
    size_t count = 0;
    for (cursor at = first_of(call); next_image(&at);)
        count++;
    if (count > call->service->max_images)
        return DUNLIN_OK; /* the library says so, and nothing need be fetched */
    for (cursor at = first_of(call); next_image(&at);) {
        dunlin_status status = note_image(call, &at, error);
        if (status != DUNLIN_OK) {
            dn_chat_image_blame(&at.image, error);
            return status;
        }
    }
    return DUNLIN_OK;
}

static dunlin_status read_file(dn_call *call, const char *path, dn_image *image,
                               dunlin_error *error)
{
    int fd;
    DN_TRY(dn_open_within(call->service->settings.media_folder, path, &fd, error));
    dunlin_status status = dn_image_open_file(fd, image, error);
    close(fd);
    return status == DUNLIN_OK ? admit(call, image->size, error) : status;
}

static dunlin_status download(dn_downloader *from, dn_media_source *source, dn_image *image,
                              dunlin_error *error)
{
    dn_buffer file = {0};
    dunlin_status status = dn_download_image(from, source, &file, error);
    if (status == DUNLIN_OK)
        return dn_image_open((uint8_t *)file.data, file.length, image, error);
    dn_buffer_free(&file);
    return status;
}

static dunlin_status replace_url(json_object *url, const dn_image *image, dunlin_error *error)
{
    dn_buffer text = {0};
    dn_data_url_write(&text, dn_image_bytes(image));
    bool is_set = !text.failed && json_object_set_string_len(url, text.data, (int)text.length);
    dn_buffer_free(&text);
    return is_set ? DUNLIN_OK : dn_fail_memory(error);
}

static dunlin_status fetch(dn_call *call, dn_downloader *from, const cursor *at,
                           dunlin_error *error)
{
    dn_media_source source;
    dn_image image = {0};
    dunlin_status status = parse(call, at, &source, error);
    if (status == DUNLIN_OK)
        status = source.path ? read_file(call, source.path, &image, error)
                             : download(from, &source, &image, error);
    if (status == DUNLIN_OK)
        status = replace_url(at->url, &image, error);
    dn_image_close(&image);
    dn_media_source_free(&source);
    if (status != DUNLIN_OK)
        dn_chat_image_blame(&at->image, error);
    return status;
}

dunlin_status dn_fetch_media(dn_call *call, dunlin_error *error)
{
    dn_downloader from = {&call->service->settings, dn_now() + DN_FETCH_TIMEOUT_S, admit, call};
    dunlin_status status = DUNLIN_OK;
    for (cursor at = first_of(call); status == DUNLIN_OK && next_image(&at);)
        if (lies_elsewhere(&at))
            status = fetch(call, &from, &at, error);
    dn_downloader_close(&from);
    call->lacks_media = false;
    return status;
}
