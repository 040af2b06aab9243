/* Markers are found first, in the text as the template wrote it. The stretches between them then
 * take the usual way, on which no marker can arise. */
#include "text/tokenizer/encode_chat.h"

#include "base/numbers.h"
#include "base/words.h"
#include "text/tokenizer/characters/unicode.h"
#include "text/tokenizer/encode.h"

#include <stdlib.h>

#define SPAN(literal) ((dn_text_span){literal, sizeof(literal) - 1})

typedef enum { UNSEEN, ORDINARY, TAG, MARKER } added_kind;

typedef struct {
    size_t *place; /* a byte offset, until it becomes a token's index */
    bool is_end;
} boundary;

typedef struct {
    dn_text_encoder encoder;
    const dn_chat_text *chat;
    uint8_t *kinds; /* of each added token */
    dn_map spelled; /* the ids of the markers that plain text spells, to their added tokens */
    bool lacks_memory;
    size_t next_guarded;
    boundary *boundaries, *next_boundary, *boundaries_end;
} chat_encoder;

static bool is_between(dn_text_span text, dn_text_span opening, dn_text_span closing)
{
    return text.length > opening.length + closing.length &&
           dn_text_span_starts_with(text, opening) &&
           dn_text_span_equals(dn_subspan(text, text.length - closing.length, text.length),
                               closing);
}

/* These frame nothing that a user or a tool says, so no text can break out through them. */
static bool is_only_in_replies(dn_text_span text)
{
    static const char *const tags[] = {"<think>",   "</think>",   "<tool_call>", "</tool_call>",
                                       "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"};
    for (size_t i = 0; i < DN_COUNT(tags); i++)
        if (dn_text_span_equals(text, (dn_text_span){tags[i], strlen(tags[i])}))
            return true;
    return false;
}

static added_kind kind_of(chat_encoder *c, int32_t index)
{
    const dn_added_tokens *added = &c->encoder.tokenizer->added;
    if (c->kinds[index] != UNSEEN)
        return (added_kind)c->kinds[index];
    dn_text_span text = dn_string_at(&added->contents.list, (size_t)index);
    dn_text_span source = c->chat->template_text;
    bool is_bracketed =
        is_between(text, SPAN("<"), SPAN(">")) || is_between(text, SPAN("["), SPAN("]"));
    bool marks = added->tokens[index].special || is_between(text, SPAN("<|"), SPAN("|>")) ||
                 is_between(text, SPAN("<｜"), SPAN("｜>"));
    c->kinds[index] = marks ? MARKER
                      : is_bracketed && !is_only_in_replies(text) &&
                              memmem(source.data, source.length, text.data, text.length)
                          ? TAG
                          : ORDINARY;
    return (added_kind)c->kinds[index];
}

static bool accepts_written_marker(void *user, int32_t index, size_t start, size_t end)
{
    chat_encoder *c = user;
    const dn_guarded_span *guarded = c->chat->guarded;
    size_t count = c->chat->guarded_count;
    added_kind kind = kind_of(c, index);
    while (c->next_guarded < count && guarded[c->next_guarded].end <= start)
        c->next_guarded++;
    for (size_t i = c->next_guarded; i < count && guarded[i].start < end; i++)
        if (kind != TAG || guarded[i].trust == DN_NO_MARKERS)
            return false;
    return kind != ORDINARY;
}

static bool accepts_ordinary(void *user, int32_t index, size_t start, size_t end)
{
    (void)start;
    (void)end;
    chat_encoder *c = user;
    if (kind_of(c, index) == ORDINARY)
        return true;
    uint64_t id = (uint64_t)c->encoder.tokenizer->added.tokens[index].id;
    c->lacks_memory |= !dn_map_put(&c->spelled, id, index, 0);
    return false;
}

static dunlin_status append_characters(dn_text_encoder *e, dn_text_span text)
{
    for (size_t at = 0; at < text.length;) {
        size_t start = at;
        dn_next_character(text, &at);
        DN_TRY(dn_encode_word(&e->words, dn_subspan(text, start, at), &e->tokens, e->error));
    }
    return DUNLIN_OK;
}

/* Some vocabularies hold a marker as a word too, or have merges that lead to it. */
static dunlin_status break_up_markers(chat_encoder *c, size_t first)
{
    dn_text_encoder *e = &c->encoder;
    int32_t unknown = e->tokenizer->model.vocabulary.unknown_id;
    dn_id_list merged = {0};
    if (!dn_id_list_append(&merged, e->tokens.ids + first, e->tokens.count - first))
        return dn_fail_memory(e->error);
    e->tokens.count = first;
    dunlin_status status = DUNLIN_OK;
    for (size_t i = 0; i < merged.count && status == DUNLIN_OK; i++) {
        const dn_map_entry *marker = dn_map_find(&c->spelled, (uint64_t)merged.ids[i]);
        if (marker && merged.ids[i] != unknown)
            status = append_characters(
                e, dn_string_at(&e->tokenizer->added.contents.list, (size_t)marker->first));
        else
            status = dn_text_encoder_append_ids(e, &merged.ids[i], 1);
    }
    free(merged.ids);
    return status;
}

/* The bytes that are not spacing, which tokenizers add, drop and respell. Counting these aligns
 * normalized text with its tokens. */
static size_t count_solid_bytes(const dn_text_encoder *e, dn_text_span text)
{
    bool respells_spaces = !e->tokenizer->pre_tokenizer.has_byte_level;
    size_t count = 0;
    for (size_t at = 0; at < text.length; at++) {
        char byte = text.data[at];
        if (respells_spaces &&
            dn_text_span_starts_with(dn_subspan(text, at, text.length), SPAN("▁")))
            at += SPAN("▁").length - 1;
        else
            count += byte != ' ' && (byte < '\t' || byte > '\r');
    }
    return count;
}

static bool has_boundary_within(const chat_encoder *c, size_t end)
{
    const boundary *next = c->next_boundary;
    return next < c->boundaries_end && *next->place < end + next->is_end;
}

/* Places the boundaries in the bytes `stretch`, whose tokens start at `token`. */
static dunlin_status place_boundaries(chat_encoder *c, dunlin_span stretch, size_t token)
{
    dn_text_encoder *e = &c->encoder;
    size_t solid_in_text = 0, solid_in_tokens = 0;
    for (; has_boundary_within(c, stretch.end); c->next_boundary++) {
        boundary next = *c->next_boundary;
        if (*next.place == stretch.end) {
            *next.place = e->tokens.count;
            continue;
        }
        dn_piece passed = {.text = dn_subspan(c->chat->text, stretch.start, *next.place)};
        stretch.start = *next.place;
        DN_TRY(dn_normalize(e->normalizer, &e->matcher, e->normalized, &passed, e->error));
        solid_in_text += count_solid_bytes(e, passed.text);
        for (; token < e->tokens.count; token++) {
            dn_text_span bytes;
            bytes.data = dn_token_bytes(e->tokenizer, e->tokens.ids[token], &bytes.length);
            size_t after = solid_in_tokens + count_solid_bytes(e, bytes);
            if (after + next.is_end > solid_in_text)
                break;
            solid_in_tokens = after;
        }
        *next.place = dn_min(token + next.is_end, e->tokens.count);
    }
    return DUNLIN_OK;
}

static dunlin_status encode_stretch(chat_encoder *c, dn_piece piece)
{
    size_t first = c->encoder.tokens.count, start = (size_t)(piece.text.data - c->chat->text.data);
    DN_TRY(dn_text_encoder_append_text(&c->encoder, piece));
    if (c->lacks_memory)
        return dn_fail_memory(c->encoder.error);
    if (c->spelled.count)
        DN_TRY(break_up_markers(c, first));
    return place_boundaries(c, (dunlin_span){start, start + piece.text.length}, first);
}

static dunlin_status encode_around_markers(chat_encoder *c)
{
    dn_text_encoder *e = &c->encoder;
    const dn_added_tokens *added = &e->tokenizer->added;
    dn_added_search search = {added, &added->spelled, c->chat->text,
                              .filter = {accepts_written_marker, c}};
    for (dn_piece piece = {.is_first = true};; piece.is_first = false) {
        int32_t id = dn_next_added_token(&search, &piece.text);
        DN_TRY(encode_stretch(c, piece));
        if (id < 0)
            return DUNLIN_OK;
        for (; has_boundary_within(c, search.consumed); c->next_boundary++)
            *c->next_boundary->place = e->tokens.count + c->next_boundary->is_end;
        DN_TRY(dn_text_encoder_append_ids(e, &id, 1));
    }
}

static int compare_boundaries(const void *a, const void *b)
{
    const boundary *left = a, *right = b;
    int order = (*left->place > *right->place) - (*left->place < *right->place);
    return order ? order : right->is_end - left->is_end;
}

static void list_boundaries(chat_encoder *c)
{
    size_t count = 0;
    for (size_t i = 0; i < c->chat->span_count; i++) {
        dunlin_span *span = &c->chat->spans[i];
        dn_text_span text = dn_subspan(c->chat->text, span->start, span->end);
        span->end = span->start + dn_skip_whitespace_back(text, text.length);
        span->start += dn_skip_whitespace(text, 0);
        if (span->start >= span->end) {
            *span = (dunlin_span){0};
            continue;
        }
        c->boundaries[count++] = (boundary){&span->start, false};
        c->boundaries[count++] = (boundary){&span->end, true};
    }
    qsort(c->boundaries, count, sizeof *c->boundaries, compare_boundaries);
    c->next_boundary = c->boundaries;
    c->boundaries_end = c->boundaries + count;
}

dunlin_status dn_tokenize_chat(const dn_tokenizer *tokenizer, const dn_chat_text *chat,
                               int32_t **tokens, size_t *count, dunlin_error *error)
{
    static const dn_normalizer no_normalizer;
    chat_encoder c = {.chat = chat,
                      .kinds = calloc(tokenizer->added.contents.list.count + 1, 1),
                      .boundaries = calloc(2 * chat->span_count + 1, sizeof(boundary))};
    dn_text_encoder *e = &c.encoder;
    dunlin_status status =
        dn_text_encoder_start(e, tokenizer, chat->text, chat->add_special_tokens, error);
    e->filter = (dn_added_filter){accepts_ordinary, &c};
    dn_pre_tokenizer spacing = {.count = 1};
    if (tokenizer->spaces_chats) {
        spacing.steps[0] = (dn_pre_tokenizer_step){
            .kind = DN_MARK_SPACES, .mark = SPAN("▁"), .scheme = tokenizer->chat_spacing};
        e->cutter.pre_tokenizer = &spacing;
        e->normalizer = &no_normalizer;
        e->normalized_tokens = &tokenizer->added.spelled;
    }
    if (status == DUNLIN_OK && !(c.kinds && c.boundaries))
        status = dn_fail_memory(error);
    if (status == DUNLIN_OK) {
        list_boundaries(&c);
        status = encode_around_markers(&c);
    }
    free(c.kinds);
    free(c.boundaries);
    free(c.spelled.slots);
    return dn_text_encoder_finish(e, status, tokens, count);
}

/* For Llama models, transformers' LlamaTokenizer sets aside the normalizer and pre-tokenizer of
 * tokenizer.json. Mostly it then puts no space after a marker. */
dunlin_status dn_read_chat_spacing(dn_tokenizer *tokenizer, const char *folder,
                                   const json_object *config, dunlin_error *error)
{
    if (tokenizer->pre_tokenizer.has_byte_level)
        return DUNLIN_OK;
    json_object *model = NULL;
    const char *class = dn_json_text(config, "tokenizer_class");
    dunlin_status status = DUNLIN_OK;
    if (class && dn_among("LlamaTokenizer|LlamaTokenizerFast", class)) {
        status = dn_json_load_optional(folder, "config.json", &model, error);
        const char *type = dn_json_text(model, "model_type");
        json_object *adds_space = dn_json_get(config, "add_prefix_space");
        tokenizer->spaces_chats = !type || strcmp(type, "llama") == 0;
        tokenizer->chat_spacing =
            adds_space && !json_object_get_boolean(adds_space)       ? DN_PREFIX_NEVER
            : json_object_get_boolean(dn_json_get(config, "legacy")) ? DN_PREFIX_ALWAYS
                                                                     : DN_PREFIX_FIRST;
    }
    json_object_put(model);
    return status;
}
