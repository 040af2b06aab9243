/* Packs and reads a matrix whose codes lie in planes, as kernels/plane_panel.h describes. */
#ifndef DUNLIN_EXECUTOR_CPU_PACKING_PLANES_H
#define DUNLIN_EXECUTOR_CPU_PACKING_PLANES_H

#include "executor/cpu/kernels/plane_panel.h"
#include "quant/weight.h"

typedef struct {
    const dn_coding *coding;
    size_t panel_rows, columns;
} dn_plane_shape;

size_t dn_plane_panel_bytes(dn_plane_shape shape);
/* Fills a zeroed panel with some of the rows. */
void dn_pack_planes(dn_plane_shape shape, char *panel, const dn_weight_rows *from, dn_range rows);
void dn_read_plane_row(dn_plane_shape shape, const char *panel, size_t row, float *out);

#endif
