/* BPE: a word starts as its characters, and pairs are merged in the order of their ranks. */
#ifndef DUNLIN_TEXT_TOKENIZER_BPE_H
#define DUNLIN_TEXT_TOKENIZER_BPE_H

#include "text/tokenizer/models/vocabulary.h"

enum { DN_SMALL_CHARACTERS = 0x180, DN_SEAM_BITS = 19 };

typedef struct {
    const dn_token_table *vocabulary;
    dn_map merges; /* two entries to their rank and the merged entry */
    /* A filter of the pairs of characters that some merge joins. A word falls apart elsewhere. */
    uint8_t seams[1 << (DN_SEAM_BITS - 3)];
    int32_t of_character[DN_SMALL_CHARACTERS], unknown; /* entries, or -1 */
    bool has_unknown, fuse_unknown, ignore_merges;
} dn_bpe;

/* `fields` is the "model" section, and `vocab` and `merges` the JSON texts of those members. */
dunlin_status dn_bpe_read(dn_fields *fields, dn_text_span vocab, dn_text_span merges,
                          dn_token_table *vocabulary, dn_bpe *bpe);
/* For other readers: after the last entry, reads the options in `fields`, and then adds merges. */
void dn_bpe_read_options(dn_fields *fields, dn_token_table *vocabulary, dn_bpe *bpe);
bool dn_bpe_add_merge(dn_bpe *bpe, int32_t left, int32_t right, int32_t rank, int32_t merged);
void dn_bpe_free(dn_bpe *bpe);

/* The bit of `seams` that stands between two entries. */
size_t dn_bpe_seam(const dn_bpe *bpe, int32_t left, int32_t right);

/* One thread's memory for merging. Start from {0} but for `bpe`. */
typedef struct {
    const dn_bpe *bpe;
    dn_id_list entries;
    struct dn_symbol *symbols;
    uint64_t *queue;
    size_t symbol_capacity, queue_count, queue_capacity;
    uint8_t *merges_to_itself; /* a bit for each entry that was seen to */
} dn_bpe_merger;

/* `word` is shorter than 2 GB. */
dunlin_status dn_merge_word(dn_bpe_merger *merger, dn_text_span word, dn_id_list *tokens,
                            dunlin_error *error);
void dn_bpe_merger_free(dn_bpe_merger *merger);

#endif
