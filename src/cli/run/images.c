#include "cli/run/images.h"

#include "base/file.h"
#include "cli/objects.h"
#include "image/data_url.h"
#include "image/image.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>
#include <wordexp.h>

bool dn_takes_images(const dunlin_model *model)
{
    const char *text = dunlin_describe(model);
    json_object *report = NULL;
    dunlin_error error;
    bool takes = dn_json_parse(text, strlen(text), "the report", &report, &error) == DUNLIN_OK &&
                 dn_object_number(report, "max_images") > 0;
    json_object_put(report);
    return takes;
}

/* Takes over `value`. */
static dunlin_status add_part(json_object *parts, const char *type, json_object *value,
                              dunlin_error *error)
{
    json_object *part = json_object_new_object();
    dunlin_status status = dn_json_set(part, type, value, error);
    if (status == DUNLIN_OK)
        status = dn_json_set(part, "type", json_object_new_string(type), error);
    if (status == DUNLIN_OK)
        return dn_array_push(parts, part, error);
    json_object_put(part);
    return status;
}

static dunlin_status add_image(json_object *images, const dn_image *image, dunlin_error *error)
{
    dn_pixels pixels;
    DN_TRY(dn_image_decode(image, &pixels, error));
    free(pixels.rgb);
    dn_buffer url = {0};
    dn_data_url_write(&url, dn_image_bytes(image));
    json_object *text = url.failed ? NULL : json_object_new_string_len(url.data, (int)url.length);
    dn_buffer_free(&url);
    return add_part(images, "image_url", text, error);
}

dunlin_status dn_attach_image(json_object *images, const char *path, dunlin_error *error)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return dn_fail_errno(error, "open", path);
    dn_image image;
    dunlin_status status = dn_image_open_file(fd, &image, error);
    close(fd);
    if (status == DUNLIN_OK)
        status = add_image(images, &image, error);
    dn_image_close(&image);
    if (status != DUNLIN_OK)
        dn_error_prefix(error, "%s", path);
    return status;
}

dunlin_status dn_attach_typed_image(json_object *images, const char *typed, dunlin_error *error)
{
    wordexp_t words;
    if (access(typed, F_OK) == 0 || wordexp(typed, &words, WRDE_NOCMD) != 0)
        return dn_attach_image(images, typed, error);
    dunlin_status status =
        words.we_wordc ? DUNLIN_OK : dn_fail(error, DUNLIN_ERROR_INVALID, "/image needs a file");
    for (size_t i = 0; i < words.we_wordc && status == DUNLIN_OK; i++)
        status = dn_attach_image(images, words.we_wordv[i], error);
    wordfree(&words);
    return status;
}

dunlin_status dn_put_images_in(json_object *message, json_object *images, dunlin_error *error)
{
    if (dn_json_length(images) == 0)
        return DUNLIN_OK;
    json_object *text = json_object_get(dn_json_get(message, "content")), *parts;
    dunlin_status status = dn_object_child(message, "content", json_type_array, &parts, error);
    for (size_t i = 0; i < dn_json_length(images) && status == DUNLIN_OK; i++)
        status = dn_array_push(parts, json_object_get(json_object_array_get_idx(images, i)), error);
    if (status == DUNLIN_OK)
        return add_part(parts, "text", text, error);
    json_object_put(text);
    return status;
}

void dn_drop_images(json_object *images)
{
    if (dn_json_length(images))
        json_object_array_del_idx(images, 0, dn_json_length(images));
}
