/* Times tokenising whole files, with the pattern run by PCRE2 as in the library, and by Oniguruma.
 * patterns.py builds and runs it: patterns FOLDER PATTERN FILE... */
#include "base/clock.h"
#include "base/file.h"
#include "text/tokenizer.h"
#include "text/tokenizer/characters/pattern.h"

#include <oniguruma.h>
#include <stdio.h>
#include <stdlib.h>

enum { ROUNDS = 5 };

static OnigRegex in_use; /* NULL: PCRE2's turn */
static OnigRegion *region;

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names
dunlin_status __real_dn_search_next(dn_search *search, dunlin_error *error);
dunlin_status __wrap_dn_search_next(dn_search *search, dunlin_error *error);

/* The patterns here match no empty text. */
dunlin_status __wrap_dn_search_next(dn_search *search, dunlin_error *error)
{
    if (!in_use)
        return __real_dn_search_next(search, error);
    const OnigUChar *text = (const OnigUChar *)search->text.data, *end = text + search->text.length;
    search->found = onig_search(in_use, text, end, text + search->end, end, region, 0) >= 0;
    if (search->found) {
        search->start = (size_t)region->beg[0];
        search->end = (size_t)region->end[0];
    }
    return DUNLIN_OK;
}
// NOLINTEND(bugprone-reserved-identifier)

static void check(dunlin_status status, const dunlin_error *error)
{
    if (status == DUNLIN_OK)
        return;
    fprintf(stderr, "%s\n", error->message);
    exit(1);
}

/* Lowers *least_s if this run is quicker, and gives a hash of its tokens. */
static uint64_t time_once(const dn_tokenizer *tokenizer, const dn_buffer *text, double *least_s)
{
    int32_t *tokens;
    size_t count;
    dunlin_error error;
    double start = dn_now();
    check(dn_tokenize(tokenizer, text->data, text->length, false, &tokens, &count, &error), &error);
    double taken = dn_now() - start;
    *least_s = taken < *least_s ? taken : *least_s;
    uint64_t hash = dn_hash_text(0, (dn_text_span){(char *)tokens, count * sizeof *tokens});
    free(tokens);
    return hash;
}

int main(int count, char **words)
{
    dn_tokenizer *tokenizer;
    dunlin_error error;
    check(dn_tokenizer_load(words[1], &tokenizer, &error), &error);
    OnigRegex regex;
    const OnigUChar *pattern = (const OnigUChar *)words[2];
    onig_initialize((OnigEncoding[]){ONIG_ENCODING_UTF8}, 1);
    region = onig_region_new();
    if (onig_new(&regex, pattern, pattern + strlen(words[2]), 0, ONIG_ENCODING_UTF8,
                 ONIG_SYNTAX_ONIGURUMA, NULL) != ONIG_NORMAL)
        return 1;
    for (int i = 3; i < count; i++) {
        dn_buffer text = {0};
        check(dn_read_text(words[i], 1 << 30, &text, &error), &error);
        double pcre2_s = 1e9, oniguruma_s = 1e9, megabytes = (double)text.length / 1e6;
        for (int round = 0; round < ROUNDS; round++) {
            in_use = NULL;
            uint64_t hash = time_once(tokenizer, &text, &pcre2_s);
            in_use = regex;
            if (time_once(tokenizer, &text, &oniguruma_s) != hash)
                check(dn_fail(&error, DUNLIN_ERROR_INVALID, "%s: ids differ", words[i]), &error);
        }
        printf("%.1f %.1f\n", megabytes / pcre2_s, megabytes / oniguruma_s);
        dn_buffer_free(&text);
    }
    return 0;
}
