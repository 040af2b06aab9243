#include "api/check/shrink/shrink.h"

enum { MOST_PATCH_VALUES = 3 * 14 * 14, MERGER_OUTPUTS = DN_MINIATURE_WIDTH / DN_MAX_MERGERS };

static void shrink_lookups(dn_shrinking *b, dn_encoding *encoding)
{
    const dn_weight_id *tables = b->pattern->model->encoding.lookups;
    dn_shrunk_shape size = dn_uncut(DN_MINIATURE_LOOKUP_ROWS, b->out->model.width);
    for (size_t i = 0; i < encoding->lookup_count; i++)
        if (i && tables[i] == tables[i - 1])
            encoding->lookups[i] = encoding->lookups[i - 1];
        else
            dn_shrink_about(b, &encoding->lookups[i], size, 0.1F, 0.4F);
}

static void shrink_merger(dn_shrinking *b, dn_merger *merger, size_t index)
{
    const dn_model *model = &b->out->model;
    size_t width = model->width * (merger->averages ? 1 : model->encoding.merged);
    size_t inner = merger->up.matrix ? DN_MINIATURE_WIDTH : width;
    bool at_end = merger->layer == b->pattern->model->layer_count;
    merger->layer = at_end ? model->layer_count : index % model->layer_count;
    dn_shrink_norm(b, &merger->row_norm, model->width);
    dn_shrink_about(b, &merger->gain, dn_uncut(width, 1), 1, 0.5F);
    dn_shrink_about(b, &merger->lift, dn_uncut(width, 1), 0, 0.5F);
    dn_shrink_norm(b, &merger->norm, width);
    dn_shrink_linear(b, &merger->up, dn_uncut(inner, width));
    dn_shrink_linear(b, &merger->down, dn_uncut(MERGER_OUTPUTS, inner));
}

void dn_shrink_encoding(dn_shrinking *b)
{
    dn_encoding *encoding = &b->out->model.encoding;
    size_t patch_values = dn_min(dn_embedding_width(b->pattern->model), MOST_PATCH_VALUES);
    dn_shrink_linear(b, &encoding->patches, dn_uncut(b->out->model.width, patch_values));
    shrink_lookups(b, encoding);
    encoding->merged = dn_min(encoding->merged, encoding->merged % 3 ? 4 : 3);
    for (size_t i = 0; i < encoding->merger_count; i++)
        shrink_merger(b, &encoding->mergers[i], i);
}
