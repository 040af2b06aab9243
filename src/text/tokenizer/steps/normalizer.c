#include "text/tokenizer/steps/normalizer.h"

#include "base/spare_time.h"

#include <stdlib.h>

/* NFKC can grow a text elevenfold. A chain of replacements could grow it without end. */
enum { MAX_GROWTH = 32, GROWTH_ALLOWANCE_BYTES = 1024 };

static dn_normalizer_step *add_step(void *built, dn_normalizer_step step)
{
    dn_normalizer *normalizer = built;
    normalizer->steps[normalizer->count] = step;
    return &normalizer->steps[normalizer->count++];
}

static void read_normal_form(dn_fields *fields, void *built)
{
    const char *name = dn_field_string(fields, "type", "");
    add_step(built, (dn_normalizer_step){.kind = DN_NORMAL_FORM,
                                         .compatible = strchr(name, 'K') != NULL,
                                         .composed = strchr(name, 'C') != NULL});
}

static void read_lowercase(dn_fields *fields, void *built)
{
    (void)fields;
    add_step(built, (dn_normalizer_step){.kind = DN_LOWERCASE});
}

static void read_prepend(dn_fields *fields, void *built)
{
    dn_text_span content = dn_field_step_text(fields, "prepend");
    add_step(built, (dn_normalizer_step){.kind = DN_PREPEND, .content = content});
}

static void read_replace(dn_fields *fields, void *built)
{
    dn_normalizer_step *step = add_step(built, (dn_normalizer_step){.kind = DN_REPLACE});
    step->content = dn_field_step_text(fields, "content");
    dn_pattern_read(fields, &step->pattern);
}

static void read_strip(dn_fields *fields, void *built)
{
    dn_normalizer_step *step = add_step(built, (dn_normalizer_step){.kind = DN_STRIP});
    step->strip_left = dn_field_bool(fields, "strip_left", true);
    step->strip_right = dn_field_bool(fields, "strip_right", true);
}

static void add_edit(void *built, dn_character_fate (*fate)(int32_t))
{
    add_step(built, (dn_normalizer_step){.kind = DN_EDIT, .fate = fate});
}

static dn_character_fate clean(int32_t code)
{
    return dn_is_control(code)                     ? DN_DROPPED
           : code != ' ' && dn_is_whitespace(code) ? DN_MADE_SPACE
                                                   : DN_KEPT;
}

static dn_character_fate set_ideographs_apart(int32_t code)
{
    return dn_is_ideograph(code) ? DN_SET_APART : DN_KEPT;
}

static dn_character_fate drop_nonspacing_marks(int32_t code)
{
    return dn_is_nonspacing_mark(code) ? DN_DROPPED : DN_KEPT;
}

static void read_bert(dn_fields *fields, void *built)
{
    bool lowercase = dn_field_bool(fields, "lowercase", true);
    if (dn_field_bool(fields, "clean_text", true))
        add_edit(built, clean);
    if (dn_field_bool(fields, "handle_chinese_chars", true))
        add_edit(built, set_ideographs_apart);
    if (dn_field_bool(fields, "strip_accents", lowercase)) {
        add_step(built, (dn_normalizer_step){.kind = DN_NORMAL_FORM});
        add_edit(built, drop_nonspacing_marks);
    }
    if (lowercase)
        read_lowercase(fields, built);
}

static dn_character_fate drop_marks(int32_t code)
{
    return dn_is_mark(code) ? DN_DROPPED : DN_KEPT;
}

static void read_strip_accents(dn_fields *fields, void *built)
{
    (void)fields;
    add_edit(built, drop_marks);
}

static dn_character_fate clean_for_translation(int32_t code)
{
    if (code == '\t' || code == '\n' || code == '\f' || code == '\r' || code == 0x1680 ||
        (code >= 0x200b && code <= 0x200f) || code == 0x2028 || code == 0x2029 || code == 0x2581 ||
        code == 0xfeff || code == 0xfffd)
        return DN_MADE_SPACE;
    return (code > 0 && code < ' ') || code == 0x7f || code == 0x8f || code == 0x9f ? DN_DROPPED
                                                                                    : DN_KEPT;
}

static void read_nmt(dn_fields *fields, void *built)
{
    (void)fields;
    add_edit(built, clean_for_translation);
}

static void read_precompiled(dn_fields *fields, void *built)
{
    dn_charsmap_read(fields, &add_step(built, (dn_normalizer_step){.kind = DN_CHARSMAP})->charsmap);
}

dunlin_status dn_normalizer_read(const json_object *root, dn_normalizer *normalizer,
                                 dunlin_error *error)
{
    static const dn_step_reader readers[] = {
        {"NFC", read_normal_form},
        {"NFD", read_normal_form},
        {"NFKC", read_normal_form},
        {"NFKD", read_normal_form},
        {"Lowercase", read_lowercase},
        {"Prepend", read_prepend},
        {"Replace", read_replace},
        {"Strip", read_strip},
        {"BertNormalizer", read_bert},
        {"StripAccents", read_strip_accents},
        {"Nmt", read_nmt},
        {"Precompiled", read_precompiled},
    };
    static const dn_section section = {"normalizer", "normalizers", readers, DN_COUNT(readers)};
    return dn_read_section(root, &section, normalizer, error);
}

void dn_normalizer_free(dn_normalizer *normalizer)
{
    for (size_t i = 0; i < normalizer->count; i++) {
        dn_pattern_free(&normalizer->steps[i].pattern);
        free(normalizer->steps[i].charsmap.memory);
    }
}

static dunlin_status replace(const dn_normalizer_step *step, dn_matcher *matcher, dn_piece *piece,
                             size_t limit, dn_buffer *out, dunlin_error *error)
{
    dn_text_span text = piece->text;
    dn_search search = dn_search_start(&step->pattern, matcher, text);
    size_t first_end = 0, copied = 0;
    dn_next_character(text, &first_end);
    while (out->length <= limit) {
        DN_TRY(dn_search_next(&search, error));
        if (!search.found)
            break;
        /* A replacement takes the place of the last character that it replaces. */
        if (search.start == 0 && search.end > (step->content.length ? first_end : 0))
            piece->is_first = false;
        dn_buffer_append(out, text.data + copied, search.start - copied);
        dn_buffer_append(out, step->content.data, step->content.length);
        copied = search.end;
    }
    dn_buffer_append(out, text.data + copied, text.length - copied);
    return DUNLIN_OK;
}

static void strip(const dn_normalizer_step *step, dn_piece *piece, dn_buffer *out)
{
    dn_text_span text = piece->text;
    size_t end = step->strip_right ? dn_skip_whitespace_back(text, text.length) : text.length;
    size_t start = step->strip_left ? dn_skip_whitespace(dn_subspan(text, 0, end), 0) : 0;
    piece->is_first = piece->is_first && start == 0;
    dn_buffer_append(out, text.data + start, end - start);
}

static void edit(const dn_normalizer_step *step, dn_piece *piece, dn_buffer *out)
{
    dn_text_span text = piece->text;
    size_t copied = 0;
    for (size_t at = 0, round = 0; at < text.length; round++) {
        dn_give_way_at(round);
        size_t start = at;
        dn_character_fate fate = step->fate(dn_next_character(text, &at));
        if (fate == DN_KEPT)
            continue;
        dn_buffer_append(out, text.data + copied, start - copied);
        copied = at;
        if (fate == DN_DROPPED)
            piece->is_first = piece->is_first && start > 0;
        else
            dn_buffer_append_byte(out, ' ');
        if (fate == DN_SET_APART) {
            dn_buffer_append(out, text.data + start, at - start);
            dn_buffer_append_byte(out, ' ');
        }
    }
    dn_buffer_append(out, text.data + copied, text.length - copied);
}

dunlin_status dn_normalize(const dn_normalizer *normalizer, dn_matcher *matcher,
                           dn_buffer scratch[2], dn_piece *piece, dunlin_error *error)
{
    size_t limit = piece->text.length * MAX_GROWTH + GROWTH_ALLOWANCE_BYTES;
    for (size_t i = 0; i < normalizer->count && piece->text.length > 0; i++) {
        const dn_normalizer_step *step = &normalizer->steps[i];
        dn_buffer *out = &scratch[i % 2];
        dn_buffer_truncate(out, 0);
        switch (step->kind) {
        case DN_NORMAL_FORM:
            dn_append_normal_form(out, piece->text, step->compatible, step->composed);
            break;
        case DN_LOWERCASE:
            dn_append_lowercase(out, piece->text);
            break;
        case DN_PREPEND:
            dn_buffer_append(out, step->content.data, step->content.length);
            dn_buffer_append(out, piece->text.data, piece->text.length);
            break;
        case DN_REPLACE:
            DN_TRY(replace(step, matcher, piece, limit, out, error));
            break;
        case DN_STRIP:
            strip(step, piece, out);
            break;
        case DN_EDIT:
            edit(step, piece, out);
            break;
        case DN_CHARSMAP:
            dn_charsmap_apply(&step->charsmap, piece->text, limit, out);
            break;
        }
        if (out->failed)
            return dn_fail_memory(error);
        if (out->length > limit)
            return dn_fail(error, DUNLIN_ERROR_INVALID,
                           "the normalizer grows the text past the limit of %d times its size",
                           MAX_GROWTH);
        piece->text = dn_text_span_of(out);
    }
    return DUNLIN_OK;
}
