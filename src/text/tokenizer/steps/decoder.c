#include "text/tokenizer/steps/decoder.h"

#include "text/tokenizer/steps/pre_tokenizer.h"

#include <ctype.h>
#include <stdlib.h>

/* The library's decoders work on a whole list of tokens. They can be applied token by token, and
 * so streamed, as long as they come in this order, each at most once. */
typedef enum { NOTHING, REPLACING, MAKING_BYTES, FUSING, STRIPPING } stage;

typedef struct {
    stage reached;
    dn_text_span old, replacement;
    bool first_drops_old; /* Metaspace, which removes its marks from the first token */
    bool byte_level, byte_fallback, fused;
    dn_text_span stripped; /* dropped once from the start of the text */
    bool joins_with_spaces;
    bool is_wordpiece, cleans_up;
    dn_text_span continuing; /* WordPiece's prefix of the tokens that get no space */
} recipe;

static recipe *enter(dn_fields *fields, void *built, stage next)
{
    recipe *steps = built;
    if (steps->reached >= next)
        dn_fields_refuse(fields, "this order of decoders");
    steps->reached = next;
    return steps;
}

static void read_replace(dn_fields *fields, void *built)
{
    recipe *steps = enter(fields, built, REPLACING);
    dn_pattern pattern = {0};
    dn_pattern_read(fields, &pattern);
    if (pattern.literal.length == 0)
        dn_fields_refuse(fields, "a Regex or an empty String");
    steps->old = pattern.literal;
    steps->replacement = dn_field_step_text(fields, "content");
    if (steps->replacement.length > 4 * steps->old.length)
        dn_fields_refuse(fields, "content over four times as long as the pattern");
    dn_pattern_free(&pattern);
}

static void read_metaspace(dn_fields *fields, void *built)
{
    recipe *steps = enter(fields, built, REPLACING);
    steps->old = dn_field_character(fields, "replacement");
    steps->replacement = (dn_text_span){" ", 1};
    steps->first_drops_old = dn_read_prefix_scheme(fields) != DN_PREFIX_NEVER;
}

/* Nothing can follow it. */
static void read_wordpiece(dn_fields *fields, void *built)
{
    recipe *steps = enter(fields, built, REPLACING);
    steps->reached = STRIPPING;
    steps->is_wordpiece = steps->joins_with_spaces = true;
    steps->continuing = dn_field_step_text(fields, "prefix");
    steps->cleans_up = dn_field_bool(fields, "cleanup", true);
}

static void read_byte_level(dn_fields *fields, void *built)
{
    recipe *steps = enter(fields, built, MAKING_BYTES);
    steps->byte_level = steps->fused = true;
}

static void read_byte_fallback(dn_fields *fields, void *built)
{
    enter(fields, built, MAKING_BYTES)->byte_fallback = true;
}

static void read_fuse(dn_fields *fields, void *built)
{
    enter(fields, built, FUSING)->fused = true;
}

static void read_strip(dn_fields *fields, void *built)
{
    recipe *steps = enter(fields, built, STRIPPING);
    dn_text_span content = dn_field_character(fields, "content");
    int64_t start = dn_field_integer(fields, "start", 0, 0, INT32_MAX);
    int64_t stop = dn_field_integer(fields, "stop", 0, 0, INT32_MAX);
    if (!steps->fused || steps->first_drops_old)
        dn_fields_refuse(fields, "stripping without Fuse, or after Metaspace,");
    if (start > 1 || stop > 0 || content.length > 1)
        dn_fields_refuse(fields, "stripping more than one leading ASCII character");
    steps->stripped = dn_subspan(content, 0, start ? content.length : 0);
}

/* A name that is not all in the byte alphabet, as added tokens may be, stands for itself. */
static void unspell_bytes(dn_buffer *name)
{
    dn_text_span text = dn_text_span_of(name);
    for (size_t at = 0; at < text.length;)
        if (dn_spelled_byte(dn_next_character(text, &at)) < 0)
            return;
    size_t count = 0;
    for (size_t at = 0; at < text.length;)
        name->data[count++] = (char)dn_spelled_byte(dn_next_character(text, &at));
    dn_buffer_truncate(name, count);
}

static void unspell_byte_token(dn_buffer *name)
{
    if (name->length != 6 || memcmp(name->data, "<0x", 3) != 0 || name->data[5] != '>' ||
        !isxdigit((unsigned char)name->data[3]) || !isxdigit((unsigned char)name->data[4]))
        return;
    name->data[0] = (char)strtol(name->data + 3, NULL, 16);
    dn_buffer_truncate(name, 1);
}

/* WordPiece's mending of English, within one token and its space. None makes the text longer. */
static void clean_up(dn_buffer *name)
{
    static const char *const rules[][2] = {{" .", "."},     {" ?", "?"},           {" !", "!"},
                                           {" ,", ","},     {" ' ", "'"},          {" n't", "n't"},
                                           {" 'm", "'m"},   {" do not", " don't"}, {" 's", "'s"},
                                           {" 've", "'ve"}, {" 're", "'re"}};
    for (size_t i = 0; i < DN_COUNT(rules) && name->length > 0; i++) {
        size_t old = strlen(rules[i][0]), new = strlen(rules[i][1]), at = 0;
        for (char *found; (found = memmem(name->data + at, name->length - at, rules[i][0], old));) {
            at = (size_t)(found - name->data) + new;
            memcpy(found, rules[i][1], new);
            memmove(found + new, found + old, name->length - (at - new + old));
            dn_buffer_truncate(name, name->length - (old - new));
        }
    }
}

static bool append_decoded(const recipe *steps, dn_text_span name, bool opening, dn_buffer *scratch,
                           dn_string_list *list)
{
    dn_buffer_truncate(scratch, 0);
    if (steps->is_wordpiece && !opening && dn_text_span_starts_with(name, steps->continuing))
        name = dn_subspan(name, steps->continuing.length, name.length);
    else if (steps->joins_with_spaces && !opening)
        dn_buffer_append_byte(scratch, ' ');
    if (steps->old.length > 0)
        dn_append_replacing(scratch, name, steps->old,
                            opening && steps->first_drops_old ? (dn_text_span){"", 0}
                                                              : steps->replacement);
    else
        dn_buffer_append(scratch, name.data, name.length);
    if (scratch->failed)
        return false;
    if (steps->cleans_up)
        clean_up(scratch);
    if (steps->byte_level)
        unspell_bytes(scratch);
    if (steps->byte_fallback)
        unspell_byte_token(scratch);
    dn_text_span bytes = dn_text_span_of(scratch);
    if (opening && steps->stripped.length > 0 && dn_text_span_starts_with(bytes, steps->stripped))
        bytes = dn_subspan(bytes, 1, bytes.length);
    return dn_string_list_append(list, bytes);
}

static size_t count_ids(const dn_token_table *vocabulary, const dn_added_tokens *added)
{
    int32_t largest = -1;
    for (size_t i = 0; i < vocabulary->ids.count; i++)
        largest = vocabulary->ids.ids[i] > largest ? vocabulary->ids.ids[i] : largest;
    for (size_t i = 0; i < added->forms.count; i++)
        largest = added->tokens[i].id > largest ? added->tokens[i].id : largest;
    return (size_t)largest + 1;
}

/* Fills `names` and the kinds. An added token overrides the model's token of the same id. */
static dunlin_status name_ids(const dn_token_table *vocabulary, const dn_added_tokens *added,
                              dn_token_decoder *decoder, dn_text_span *names, dunlin_error *error)
{
    for (size_t i = 0; i < vocabulary->ids.count; i++) {
        int32_t id = vocabulary->ids.ids[i];
        if (decoder->kinds[id] != DN_TOKEN_UNUSED)
            return dn_fail_field(error, "vocab", "model: vocab gives the id %d to two tokens", id);
        decoder->kinds[id] = DN_TOKEN_PLAIN;
    }
    for (size_t i = 0; i < vocabulary->shadowed_ids.count; i++)
        decoder->kinds[vocabulary->shadowed_ids.ids[i]] = DN_TOKEN_PLAIN;
    dn_token_table_name_ids(vocabulary, names);
    for (size_t i = 0; i < added->forms.count; i++) {
        const dn_added_token *token = &added->tokens[i];
        decoder->kinds[token->id] = token->special ? DN_TOKEN_SPECIAL : DN_TOKEN_PLAIN;
        names[token->id] = dn_string_at(&added->forms, i);
    }
    return DUNLIN_OK;
}

static bool decode_names(const recipe *steps, const dn_text_span *names, dn_token_decoder *decoder)
{
    bool opens_differently =
        steps->joins_with_spaces || steps->first_drops_old || steps->stripped.length > 0;
    static const recipe verbatim = {0};
    dn_buffer scratch = {0};
    bool done = true;
    for (size_t id = 0; id < decoder->size && done; id++) {
        bool used = decoder->kinds[id] != DN_TOKEN_UNUSED;
        dn_text_span name = used ? names[id] : (dn_text_span){"", 0};
        done = append_decoded(used ? steps : &verbatim, name, false, &scratch, &decoder->bytes) &&
               (!opens_differently ||
                append_decoded(steps, name, true, &scratch, &decoder->opening_bytes));
    }
    dn_buffer_free(&scratch);
    return done;
}

dunlin_status dn_token_decoder_read(const json_object *root, const dn_token_table *vocabulary,
                                    const dn_added_tokens *added, dn_token_decoder *decoder,
                                    dunlin_error *error)
{
    static const dn_step_reader readers[] = {
        {"Replace", read_replace},
        {"Metaspace", read_metaspace},
        {"ByteLevel", read_byte_level},
        {"ByteFallback", read_byte_fallback},
        {"Fuse", read_fuse},
        {"Strip", read_strip},
        {"WordPiece", read_wordpiece},
    };
    static const dn_section section = {"decoder", "decoders", readers, DN_COUNT(readers)};
    recipe steps = {.joins_with_spaces = !dn_json_get(root, section.key)};
    DN_TRY(dn_read_section(root, &section, &steps, error));
    decoder->opens_at_first_byte = steps.stripped.length > 0;
    decoder->replaces_each_byte = steps.byte_fallback;
    decoder->size = count_ids(vocabulary, added);
    if (decoder->size == 0)
        return dn_fail_field(error, "vocab", "model: vocab is empty");
    decoder->kinds = calloc(decoder->size, sizeof *decoder->kinds);
    dn_text_span *names = calloc(decoder->size, sizeof *names);
    dunlin_status status = decoder->kinds && names
                               ? name_ids(vocabulary, added, decoder, names, error)
                               : dn_fail_memory(error);
    if (status == DUNLIN_OK && !decode_names(&steps, names, decoder))
        status = dn_fail_memory(error);
    free(names);
    return status;
}

void dn_token_decoder_free(dn_token_decoder *decoder)
{
    free(decoder->kinds);
    dn_string_list_free(&decoder->bytes);
    dn_string_list_free(&decoder->opening_bytes);
}
