#include "text/tokenizer/steps/pre_tokenizer.h"

static const dn_text_span space = {" ", 1};

static dn_pre_tokenizer_step *add_step(dn_pre_tokenizer *built, dn_pre_tokenizer_step step)
{
    built->steps[built->count] = step;
    return &built->steps[built->count++];
}

static dn_pre_tokenizer_step *add_split(dn_pre_tokenizer *built, dn_split_behavior behavior)
{
    return add_step(built, (dn_pre_tokenizer_step){.kind = DN_SPLIT, .behavior = behavior});
}

static void add_marking(dn_pre_tokenizer *built, dn_text_span mark, dn_prefix_scheme scheme)
{
    add_step(built,
             (dn_pre_tokenizer_step){.kind = DN_MARK_SPACES, .mark = mark, .scheme = scheme});
}

static dn_split_behavior read_behavior(dn_fields *fields)
{
    static const char *const names[] = {"Isolated", "Removed", "Contiguous", "MergedWithPrevious",
                                        "MergedWithNext"};
    return (dn_split_behavior)dn_field_choice(fields, "behavior", DN_ISOLATED, names,
                                              DN_COUNT(names));
}

dn_prefix_scheme dn_read_prefix_scheme(dn_fields *fields)
{
    static const char *const names[] = {"always", "first", "never"};
    size_t scheme =
        dn_field_choice(fields, "prepend_scheme", DN_PREFIX_ALWAYS, names, DN_COUNT(names));
    return dn_field_bool(fields, "add_prefix_space", true) ? (dn_prefix_scheme)scheme
                                                           : DN_PREFIX_NEVER;
}

/* Repeats of these would double the text each time. */
static bool is_only_one(dn_fields *fields, bool *seen)
{
    if (*seen)
        dn_fields_refuse(fields, "a second one");
    *seen = true;
    return fields->status == DUNLIN_OK;
}

static void read_byte_level(dn_fields *fields, void *built)
{
    static const char words[] = "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|"
                                "\\s+(?!\\S)|\\s+";
    if (!is_only_one(fields, &((dn_pre_tokenizer *)built)->has_byte_level))
        return;
    dn_field_require(fields, "add_prefix_space");
    if (dn_field_bool(fields, "add_prefix_space", false))
        add_marking(built, space, DN_PREFIX_ALWAYS);
    if (dn_field_bool(fields, "use_regex", true))
        dn_pattern_compile(fields, (dn_text_span){words, sizeof words - 1},
                           &add_split(built, DN_ISOLATED)->pattern);
    add_step(built, (dn_pre_tokenizer_step){.kind = DN_SPELL_BYTES});
}

static void read_metaspace(dn_fields *fields, void *built)
{
    if (!is_only_one(fields, &((dn_pre_tokenizer *)built)->has_metaspace))
        return;
    dn_text_span mark = dn_field_character(fields, "replacement");
    add_marking(built, mark, dn_read_prefix_scheme(fields));
    if (dn_field_bool(fields, "split", true))
        add_split(built, DN_MERGED_WITH_NEXT)->pattern.literal = mark;
}

static void read_split(dn_fields *fields, void *built)
{
    dn_field_require(fields, "behavior");
    dn_pre_tokenizer_step *step = add_split(built, read_behavior(fields));
    step->invert = dn_field_bool(fields, "invert", false);
    dn_pattern_read(fields, &step->pattern);
}

static void read_digits(dn_fields *fields, void *built)
{
    bool individual = dn_field_bool(fields, "individual_digits", false);
    add_split(built, individual ? DN_ISOLATED : DN_CONTIGUOUS)->pattern.character_test =
        dn_is_numeral;
}

static void read_punctuation(dn_fields *fields, void *built)
{
    add_split(built, read_behavior(fields))->pattern.character_test = dn_is_punctuation;
}

static void read_whitespace(dn_fields *fields, void *built)
{
    static const char words[] = "[\\w\\u200c\\u200d]+|[^\\w\\u200c\\u200d\\s]+";
    dn_pre_tokenizer_step *step = add_split(built, DN_REMOVED);
    step->invert = true;
    dn_pattern_compile(fields, (dn_text_span){words, sizeof words - 1}, &step->pattern);
}

static void read_whitespace_split(dn_fields *fields, void *built)
{
    (void)fields;
    add_split(built, DN_REMOVED)->pattern.character_test = dn_is_whitespace;
}

static void read_bert(dn_fields *fields, void *built)
{
    read_whitespace_split(fields, built);
    add_split(built, DN_ISOLATED)->pattern.character_test = dn_is_punctuation;
}

static void read_delimiter_split(dn_fields *fields, void *built)
{
    add_split(built, DN_REMOVED)->pattern.literal = dn_field_character(fields, "delimiter");
}

dunlin_status dn_pre_tokenizer_read(const json_object *root, dn_pre_tokenizer *pre_tokenizer,
                                    dunlin_error *error)
{
    static const dn_step_reader readers[] = {
        {"ByteLevel", read_byte_level},
        {"Metaspace", read_metaspace},
        {"Split", read_split},
        {"Digits", read_digits},
        {"Punctuation", read_punctuation},
        {"Whitespace", read_whitespace},
        {"WhitespaceSplit", read_whitespace_split},
        {"BertPreTokenizer", read_bert},
        {"CharDelimiterSplit", read_delimiter_split},
    };
    static const dn_section section = {"pre_tokenizer", "pretokenizers", readers,
                                       DN_COUNT(readers)};
    return dn_read_section(root, &section, pre_tokenizer, error);
}

void dn_pre_tokenizer_free(dn_pre_tokenizer *pre_tokenizer)
{
    for (size_t i = 0; i < pre_tokenizer->count; i++)
        dn_pattern_free(&pre_tokenizer->steps[i].pattern);
}

static dunlin_status run_from_step(dn_word_cutter *cutter, size_t index, dn_piece piece);

/* A split sees its text as matches and gaps. These gather in a part until the behavior cuts. */
typedef struct {
    dn_word_cutter *cutter;
    size_t index;
    dn_piece whole;
    size_t start, end;
    bool ends_in_match;
} open_part;

static const dn_pre_tokenizer_step *step_of(const open_part *part)
{
    return &part->cutter->pre_tokenizer->steps[part->index];
}

static dunlin_status close_part(open_part *part)
{
    dn_piece piece = {dn_subspan(part->whole.text, part->start, part->end),
                      part->whole.is_first && part->start == 0};
    part->start = part->end;
    if (step_of(part)->behavior == DN_REMOVED && part->ends_in_match)
        return DUNLIN_OK;
    return run_from_step(part->cutter, part->index + 1, piece);
}

static dunlin_status extend_part(open_part *part, size_t end, bool matched)
{
    dn_split_behavior behavior = step_of(part)->behavior;
    bool before = part->ends_in_match, now = matched != step_of(part)->invert;
    bool joins = (behavior == DN_CONTIGUOUS && before == now) ||
                 (behavior == DN_MERGED_WITH_PREVIOUS && !before && now) ||
                 (behavior == DN_MERGED_WITH_NEXT && before && !now);
    if (!joins)
        DN_TRY(close_part(part));
    part->end = end;
    part->ends_in_match = now;
    return DUNLIN_OK;
}

static dunlin_status split(dn_word_cutter *cutter, size_t index, dn_piece piece)
{
    open_part part = {.cutter = cutter, .index = index, .whole = piece};
    dn_search search = dn_search_start(&step_of(&part)->pattern, cutter->matcher, piece.text);
    do {
        DN_TRY(dn_search_next(&search, cutter->error));
        size_t gap_end = search.found ? search.start : piece.text.length;
        if (gap_end > part.end)
            DN_TRY(extend_part(&part, gap_end, false));
        if (search.found)
            DN_TRY(extend_part(&part, search.end, true));
    } while (search.found && search.end < piece.text.length);
    return close_part(&part);
}

/* Blanks are those of Python's str.isspace. */
static dunlin_status cut_long(dn_word_cutter *cutter, size_t index, dn_piece piece)
{
    const dn_pre_tokenizer_step *step = &cutter->pre_tokenizer->steps[index];
    size_t start = 0, run = 0;
    bool was_blank = false;
    for (size_t at = 0, count = 0; at < piece.text.length; count++) {
        size_t before = at;
        int32_t code = dn_next_character(piece.text, &at);
        bool is_blank = dn_is_whitespace(code) || (code >= 0x1c && code <= 0x1f);
        run = is_blank == was_blank ? run + 1 : 1;
        was_blank = is_blank;
        if (count < step->longest_piece && run <= step->longest_run)
            continue;
        DN_TRY(run_from_step(cutter, index + 1, (dn_piece){dn_subspan(piece.text, start, before)}));
        start = before;
        count = count == step->longest_piece ? 0 : count;
        run = 1;
    }
    return run_from_step(cutter, index + 1,
                         (dn_piece){dn_subspan(piece.text, start, piece.text.length)});
}

static void mark_spaces(const dn_pre_tokenizer_step *step, dn_piece piece, dn_buffer *out)
{
    bool wanted =
        step->scheme == DN_PREFIX_ALWAYS || (step->scheme == DN_PREFIX_FIRST && piece.is_first);
    if (wanted && piece.text.data[0] != ' ' && !dn_text_span_starts_with(piece.text, step->mark))
        dn_buffer_append(out, step->mark.data, step->mark.length);
    dn_append_replacing(out, piece.text, space, step->mark);
}

static dunlin_status run_from_step(dn_word_cutter *cutter, size_t index, dn_piece piece)
{
    if (piece.text.length == 0)
        return DUNLIN_OK;
    if (index == cutter->pre_tokenizer->count)
        return cutter->take_word(cutter->user, piece.text);
    const dn_pre_tokenizer_step *step = &cutter->pre_tokenizer->steps[index];
    if (step->kind == DN_SPLIT)
        return split(cutter, index, piece);
    if (step->kind == DN_CUT_LONG)
        return cut_long(cutter, index, piece);
    dn_buffer *out = &cutter->rewritten[index];
    dn_buffer_truncate(out, 0);
    if (step->kind == DN_MARK_SPACES)
        mark_spaces(step, piece, out);
    else
        dn_append_byte_spelling(out, piece.text);
    if (out->failed)
        return dn_fail_memory(cutter->error);
    return run_from_step(cutter, index + 1, (dn_piece){dn_text_span_of(out), piece.is_first});
}

dunlin_status dn_cut_words(dn_word_cutter *cutter, dn_piece piece)
{
    return run_from_step(cutter, 0, piece);
}

void dn_word_cutter_free(dn_word_cutter *cutter)
{
    for (size_t i = 0; i < cutter->pre_tokenizer->count; i++)
        dn_buffer_free(&cutter->rewritten[i]);
}
