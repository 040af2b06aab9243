#include "executor/cpu/recurrence/slots.h"

enum { LINE_FLOATS = 16 };

dn_head_record dn_head_record_for(const dn_delta_block *block, size_t tail)
{
    dn_head_record record = {.key_rows = dn_round_up(block->key_dim, 2),
                             .strips = dn_divide_up(block->value_dim, DN_DELTA_COLUMNS),

                             .key = dn_round_up(block->key_dim, LINE_FLOATS)};
    record.strip = record.key_rows * DN_DELTA_COLUMNS;
    record.factor = dn_size_product(record.strips, record.strip);
    record.state = dn_size_sum(record.factor, LINE_FLOATS);
    record.value = 2 * record.key;
    record.decay = record.value + record.strips * DN_DELTA_COLUMNS;
    record.strength = record.decay + 1;
    record.row = record.decay + LINE_FLOATS;
    record.history = (block->taps - 1) * record.row;
    record.size = dn_size_sum(record.state, dn_size_product(block->taps - 1 + tail, record.row));
    return record;
}

size_t dn_lay_out_slot(const dn_model *model, size_t tail, size_t *offsets)
{
    size_t bytes = 0;
    for (size_t i = model->own_layers.first; dn_range_has(model->own_layers, i); i++) {
        if (offsets)
            offsets[i] = bytes;
        const dn_delta_block *block = dn_recurrent_block(&model->layers[i]);
        if (block)
            bytes = dn_size_sum(bytes, dn_size_product(block->value_heads * sizeof(float),
                                                       dn_head_record_for(block, tail).size));
    }
    return bytes;
}
