/* Chat templates for models that are published without one. */
#ifndef DUNLIN_TEXT_TEMPLATES_BUILT_IN_H
#define DUNLIN_TEXT_TEMPLATES_BUILT_IN_H

/* The text of that for a model_type or tokenizer_mode, which may be NULL; or NULL. */
const char *dn_built_in_template(const char *name);

#endif
