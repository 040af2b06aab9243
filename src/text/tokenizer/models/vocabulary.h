/* The tokens of a model of any kind, and the reading of their long lists. */
#ifndef DUNLIN_TEXT_TOKENIZER_VOCABULARY_H
#define DUNLIN_TEXT_TOKENIZER_VOCABULARY_H

#include "base/interrupt.h"
#include "text/tokenizer/fields.h"
#include "text/tokenizer/models/scanner.h"
#include "text/tokenizer/tables.h"

/* Tokens are numbered twice: by id, and as entries, in the order of the file. Models work on
 * entries, so they do not mind gaps in the ids. */
typedef struct {
    dn_string_set names;
    dn_id_list ids; /* of each entry */
    /* A list may name a token twice. Text then gets the later id, and these keep the earlier. */
    dn_id_list shadowed_ids, shadowed_entries;
    int32_t of_byte[256]; /* entries, or -1, as all are without byte_fallback */
    int32_t unknown_id;   /* or -1 */
} dn_token_table;

/* The id that the library gives to the first added token that is not in the vocabulary. */
static inline size_t dn_token_table_size(const dn_token_table *vocabulary)
{
    return vocabulary->ids.count + vocabulary->shadowed_ids.count;
}

/* Adds a token or changes its id. Gives its entry, or -1 when out of memory. */
int32_t dn_token_table_put(dn_token_table *vocabulary, dn_text_span name, int32_t id);
/* After the last token: reads byte_fallback and unk_token. */
void dn_token_table_read_options(dn_fields *fields, dn_token_table *vocabulary);
/* Fills a trie with the entries. */
dunlin_status dn_token_table_index(const dn_token_table *vocabulary, dn_text_trie *trie,
                                   dunlin_error *error);
/* Sets names[id] for each of its ids. */
void dn_token_table_name_ids(const dn_token_table *vocabulary, dn_text_span *names);
void dn_token_table_free(dn_token_table *vocabulary);

/* For a model's loops: a word of megabytes takes seconds. */
static inline dunlin_status dn_poll_interrupt(size_t round, dunlin_error *error)
{
    enum { PERIOD = 64 };
    return round % PERIOD == PERIOD - 1 ? dn_interrupt_check(error) : DUNLIN_OK;
}

/* A walk over "vocab" or "merges". */
typedef struct {
    const char *list; /* which of them */
    void *built;
    dn_scanner scanner;
    dn_buffer text; /* of the item being read */
    size_t index;
    dunlin_error *error;
} dn_item_reader;

/* Calls `read` for each item between `brackets`. */
dunlin_status dn_read_items(dn_text_span json, const char *list, const char brackets[2],
                            dunlin_status (*read)(dn_item_reader *), void *built,
                            dunlin_error *error);
dunlin_status dn_fail_item(const dn_item_reader *reader, const char *problem);
/* Fails unless the item's text is valid UTF-8. */
dunlin_status dn_check_item_text(const dn_item_reader *reader);

/* Reads an object from tokens to ids. */
dunlin_status dn_token_table_read(dn_text_span json, dn_token_table *vocabulary,
                                  dunlin_error *error);
/* Reads vocab.txt, where a token's id is the number of its line. */
dunlin_status dn_token_table_read_lines(dn_text_span text, dn_token_table *vocabulary,
                                        dunlin_error *error);

#endif
