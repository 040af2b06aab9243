/* vLLM's other ways to say what an option of Dunlin's says. */
#ifndef DUNLIN_API_VLLM_TRANSLATION_H
#define DUNLIN_API_VLLM_TRANSLATION_H

#include "base/json.h"

/* Rewrites the options in place. A value of the wrong type stays, for its reader to refuse. */
dunlin_status dn_translate_vllm_options(json_object *options, bool quiet, dunlin_error *error);

#endif
