/* The steps that pulling, inspecting and opening a model share. dunlin_close undoes any of them. */
#ifndef DUNLIN_API_PREPARATION_H
#define DUNLIN_API_PREPARATION_H

#include "api/job.h"
#include "api/model.h"

/* Creates the handle, to be closed also after a failure, and reads the options. */
dunlin_status dn_model_create(const char *name, const char *options_json, dunlin_model **created,
                              dunlin_error *error);
/* The same, and finds the config. */
dunlin_status dn_model_begin(const char *name, const char *options_json, dunlin_model **created,
                             dunlin_error *error);
/* `tensors` is NULL to go by the config alone. */
dunlin_status dn_model_draw(dunlin_model *model, const dn_tensors *tensors, dunlin_error *error);
/* Gives the drawn model the format that its config names. */
dunlin_status dn_model_assume_format(dunlin_model *model, dunlin_error *error);
dunlin_status dn_model_draw_draft(dunlin_model *model, dunlin_error *error);
/* Those three, for a model that is to be opened. */
dunlin_status dn_model_draw_from_config(dunlin_model *model, dunlin_error *error);
/* Once it is planned: fetches and opens the weights' files, and draws it again from them. */
dunlin_status dn_model_find_weights(dunlin_model *model, dunlin_error *error);
/* Whether those have been written to since. Renaming or deleting one does not count. */
bool dn_model_files_changed(const dunlin_model *model);
/* Has any other ranks leave the executor, and gives them the order. */
void dn_model_order(const dunlin_model *model, dn_rank_order order, const char *name);
dunlin_status dn_model_plan(dunlin_model *model, dn_device *device, size_t rank,
                            dunlin_error *error);
dunlin_status dn_model_fetch_text(dunlin_model *model, dunlin_error *error);
const char *dn_model_text_folder(const dunlin_model *model);
dunlin_status dn_model_need_tokenizer(const dunlin_model *model, dunlin_error *error);
dunlin_status dn_model_read_text(dunlin_model *model, dunlin_error *error);
/* All that loading would refuse and that takes no weights to see, once the model is drawn. */
dunlin_status dn_model_check_small_files(dunlin_model *model, bool with_tokenizer,
                                         dunlin_error *error);
bool dn_model_will_download_weights(const dunlin_model *model);

#endif
