/* The images that wait for the user's next message. */
#ifndef DUNLIN_CLI_RUN_IMAGES_H
#define DUNLIN_CLI_RUN_IMAGES_H

#include "base/json.h"

bool dn_takes_images(const dunlin_model *model);

/* Appends a part for the file to the list `images`. The file is decoded once here, so that a
 * damaged one is refused by its name, and before any model loads. */
dunlin_status dn_attach_image(json_object *images, const char *path, dunlin_error *error);
/* The same for a path as a terminal gives a dropped file: perhaps quoted or with backslashes. */
dunlin_status dn_attach_typed_image(json_object *images, const char *typed, dunlin_error *error);

/* Makes a message's text a list of parts, with the images first, if there are any. */
dunlin_status dn_put_images_in(json_object *message, json_object *images, dunlin_error *error);
void dn_drop_images(json_object *images);

#endif
