/* Reads a request on each line: {"url": a data: URL}, perhaps with "width", "height" and
 * "resampling". Answers each with a line that has either "WIDTH HEIGHT SECONDS", followed by the
 * pixels, or "!" and the error. The seconds are those of the last stage. */
#include "base/clock.h"
#include "base/json.h"
#include "image/image.h"
#include "image/resize.h"

#include <stdio.h>
#include <stdlib.h>

static size_t number(json_object *request, const char *key)
{
    return json_object_get_uint64(dn_json_get(request, key));
}

static dunlin_status answer(json_object *request, dunlin_error *error)
{
    const char *url = dn_json_text(request, "url");
    dn_image image;
    dn_pixels pixels = {0};
    double start = dn_now();
    dunlin_status status = dn_image_open_url((dn_text_span){url, strlen(url)}, &image, error);
    if (status == DUNLIN_OK)
        status = dn_image_decode(&image, &pixels, error);
    if (status == DUNLIN_OK && (pixels.width != image.width || pixels.height != image.height))
        abort();
    dn_image_close(&image);
    if (status == DUNLIN_OK && number(request, "resampling")) {
        dn_pixels whole = pixels;
        start = dn_now();
        status = dn_pixels_resize(&whole, number(request, "width"), number(request, "height"),
                                  (dn_resampling)number(request, "resampling"), &pixels, error);
        free(whole.rgb);
    }
    DN_TRY(status);
    printf("%zu %zu %f\n", pixels.width, pixels.height, dn_now() - start);
    fwrite(pixels.rgb, DN_COLOURS, pixels.width * pixels.height, stdout);
    free(pixels.rgb);
    return DUNLIN_OK;
}

int main(void)
{
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t length; (length = getline(&line, &capacity, stdin)) > 0;) {
        json_object *request;
        dunlin_error error;
        if (dn_json_parse(line, (size_t)length, "the request", &request, &error) != DUNLIN_OK ||
            answer(request, &error) != DUNLIN_OK)
            printf("!%s\n", error.message);
        json_object_put(request);
    }
    free(line);
    return 0;
}
