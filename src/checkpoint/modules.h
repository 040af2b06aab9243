/* modules.json, in which sentence-transformers lists a model's stages and their folders. */
#ifndef DUNLIN_CHECKPOINT_MODULES_H
#define DUNLIN_CHECKPOINT_MODULES_H

#include "base/json.h"

#define DN_MODULES_FILE "modules.json"
#define DN_MODEL_SETTINGS_FILE "config_sentence_transformers.json"
#define DN_TEXT_SETTINGS_FILE "sentence_bert_config.json"

enum { DN_MAX_MODULES = 12, DN_MODULE_PATH_BYTES = 200 };

typedef struct {
    char type[160];
    char name[40];                   /* the type's last word, if it is sentence-transformers' own */
    char path[DN_MODULE_PATH_BYTES]; /* inside the model's folder; "" is that itself */
} dn_module_entry;

typedef struct {
    dn_module_entry entries[DN_MAX_MODULES];
    size_t count; /* 0: there is no such file */
} dn_module_list;

dunlin_status dn_module_list_load(const char *folder, dn_module_list *list, dunlin_error *error);

typedef struct {
    char text[DN_MODULE_PATH_BYTES + 40];
} dn_module_file;

/* A file of the stage, by its name in the model's folder. */
dn_module_file dn_module_file_named(const dn_module_entry *entry, const char *name);
bool dn_module_needs_config(const dn_module_entry *entry);

typedef struct {
    dn_module_file name, fallback; /* the second may be empty */
    bool is_needed;
} dn_module_need;

enum { DN_MAX_MODULE_NEEDS = 2 * DN_MAX_MODULES + 2 };

/* The small files, the weights or both that the folder's modules.json brings with it. There are
 * none if it cannot be read, which is for its reader to report. */
size_t dn_module_needs(const char *folder, bool small_files, bool weights,
                       dn_module_need needs[DN_MAX_MODULE_NEEDS]);

#endif
