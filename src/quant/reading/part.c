/* Settles the form that a rectangle of a weight comes in. */
#include "quant/reading/part.h"

#include "quant/reading/block_rows.h"
#include "quant/reading/quantize.h"

#include <stdlib.h>

static const char *const CLASS_NAMES[DN_CLASSES] = {"fp8", "int8", "int4", "fp4"};

static void come_as_floats(dn_weight_form *form, dn_float_type type)
{
    form->type = type;
    form->format = dn_float_name(type);
}

static void come_as_codes(dn_weight_form *form, dn_coding coding, const char *format)
{
    form->is_coded = true;
    form->coding = coding;
    form->groups = dn_groups_in(&coding, form->columns);
    form->format = format;
}

static dunlin_status open_stored(dn_weight_part *part, const dn_conversion *conversion,
                                 dunlin_error *error)
{
    const dn_weight_source *source = part->source;
    dn_weight_reading *reading = part->reading;
    dn_weight_form *form = &part->form;
    if (reading->columns.count < source->site.columns)
        DN_TRY(dn_stored_narrow(source->stored, reading->columns, &reading->narrowed, error));
    const dn_stored *stored = reading->narrowed ? reading->narrowed : source->stored;
    reading->stored = stored;
    if (!dn_stays_float(source))
        form->rounding = stored->rounding;
    /* A table's rows are looked up and not multiplied, so no input of 0 meets their padding. */
    bool padded_table = source->use == DN_USE_END && stored->packed_columns != stored->columns;
    if (conversion->dequantize || dn_stays_float(source) || !stored->fits_coding || padded_table) {
        come_as_floats(form, source->use == DN_USE_ROUTER ? DN_F32 : conversion->expanded_type);
        return DUNLIN_OK;
    }
    form->columns = stored->packed_columns;
    form->order = stored->order;
    come_as_codes(form, stored->coding, CLASS_NAMES[stored->scheme->weight_class]);
    return DUNLIN_OK;
}

static void open_blocks(dn_weight_part *part, const dn_conversion *conversion)
{
    const dn_weight_source *source = part->source;
    size_t first = part->reading->columns.first;
    dn_coding coding = dn_block_coding(source, first);
    if (conversion->dequantize || dn_stays_float(source) || first % coding.group ||
        (coding.has_minimums && !conversion->takes_planes)) {
        come_as_floats(&part->form,
                       source->use == DN_USE_ROUTER ? DN_F32 : conversion->expanded_type);
        return;
    }
    if (coding.table[15] > INT8_MAX && !conversion->takes_planes)
        coding = (dn_coding){DN_CODES_BYTE, coding.scales, coding.group, .centre = coding.centre};
    come_as_codes(&part->form, coding, source->blocks->format);
}

static void open_to_quantize(dn_weight_part *part, const dn_conversion *conversion)
{
    static const dn_class classes[DN_CODE_KINDS] = {[DN_CODES_FP8] = DN_CLASS_FP8,
                                                    [DN_CODES_BYTE] = DN_CLASS_INT8,
                                                    [DN_CODES_NIBBLE] = DN_CLASS_INT4};
    dn_coding coding = dn_quantize_coding(conversion->quantize, part->source->use);
    part->reading->quantize = conversion->quantize;
    part->reading->rotates = conversion->may_rotate && dn_gains_by_rotation(&coding);
    if (conversion->dequantize) {
        come_as_floats(&part->form, conversion->expanded_type);
        return;
    }
    part->form.rotated = part->reading->rotates;
    come_as_codes(&part->form, coding, CLASS_NAMES[classes[coding.codes]]);
}

dunlin_status dn_weight_open(const dn_weight_source *source, dn_range rows, dn_range columns,
                             const dn_conversion *conversion, dn_weight_part *part,
                             dunlin_error *error)
{
    *part = (dn_weight_part){{rows.count, columns.count}, source, malloc(sizeof *part->reading)};
    if (!part->reading)
        return dn_fail_memory(error);
    const dn_cut *cut = &source->cut;
    *part->reading =
        cut->transposed ? (dn_weight_reading){columns, rows} : (dn_weight_reading){rows, columns};
    part->reading->columns.first += cut->columns.first;
    if (source->form) {
        part->form = *source->form;
        return DUNLIN_OK;
    }
    if (source->stored)
        return open_stored(part, conversion, error);
    if (source->blocks)
        open_blocks(part, conversion);
    else if (conversion->quantize != DN_AS_STORED && !dn_stays_float(source))
        open_to_quantize(part, conversion);
    else
        come_as_floats(&part->form, dn_source_is_vector(source) ? DN_F32 : source->type);
    return DUNLIN_OK;
}

void dn_weight_close(dn_weight_part *part)
{
    if (part->reading)
        dn_stored_free(part->reading->narrowed);
    free(part->reading);
    *part = (dn_weight_part){0};
}
