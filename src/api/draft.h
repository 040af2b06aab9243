/* Finds the model that speculation guesses with, and checks that it suits its target. */
#ifndef DUNLIN_API_DRAFT_H
#define DUNLIN_API_DRAFT_H

#include "api/checkpoint.h"
#include "api/options.h"
#include "text/tokenizer.h"

static inline bool dn_has_draft(const dn_options *options)
{
    return options->speculation.method > DN_SPECULATE_NGRAM;
}

/* The method that a draft's config.json calls for. */
dn_speculation_method dn_draft_method(const json_object *config);
/* Opens the draft's source and settles the method. If the target turns out to be a speculators
 * draft, it becomes the draft, and the model that it names the target. */
dunlin_status dn_draft_find(dn_checkpoint *draft, dn_checkpoint *target, dn_options *options,
                            dunlin_error *error);
/* Fetches the draft's other files. */
dunlin_status dn_draft_fetch(dn_checkpoint *draft, const dn_options *options, dunlin_error *error);
/* After each drawing of the target, and like that from the config alone or with the tensors. */
dunlin_status dn_draft_draw(dn_checkpoint *draft, const dn_checkpoint *target,
                            const dn_options *options, dunlin_error *error);
/* Whether a draft model's tokens are the target's. `tokenizer` may be NULL. */
dunlin_status dn_draft_check_vocabulary(const dn_checkpoint *draft, const dn_checkpoint *target,
                                        const dn_tokenizer *tokenizer, const dn_options *options,
                                        dunlin_error *error);

#endif
