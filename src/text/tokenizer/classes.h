/* transformers' classes for BERT, RoBERTa and XLM-R take the vocabulary from the files and build
 * the rest themselves, by tokenizer_config.json. */
#ifndef DUNLIN_TEXT_TOKENIZER_CLASSES_H
#define DUNLIN_TEXT_TOKENIZER_CLASSES_H

#include "text/tokenizer/added_config.h"
#include "text/tokenizer/parts.h"

typedef struct dn_tokenizer_class dn_tokenizer_class;

/* The class that transformers would choose for a model of this kind, or NULL for one that leaves
 * all to tokenizer.json. That is refused if there is `only_vocabulary`. */
dunlin_status dn_tokenizer_class_find(const char *folder, const dn_tokenizer_config *config,
                                      dn_token_model_kind kind, bool only_vocabulary,
                                      const dn_tokenizer_class **class, dunlin_error *error);
/* Before anything is read: rewrites the sections in tokenizer->root, and gives `config` the
 * special tokens that it does not name. */
dunlin_status dn_tokenizer_class_prepare(const dn_tokenizer_class *class,
                                         dn_tokenizer_config *config, dn_tokenizer *tokenizer,
                                         dunlin_error *error);
/* Once the special tokens have ids: makes the templates. */
dunlin_status dn_tokenizer_class_finish(const dn_tokenizer_class *class, dn_tokenizer *tokenizer,
                                        dunlin_error *error);

#endif
