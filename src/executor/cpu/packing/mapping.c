#include "executor/cpu/packing/mapping.h"

#include "base/log.h"
#include "cache/kept/weight_writer.h"
#include "executor/cpu/packing/filling.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    BATCH_BYTES = 64 << 20, /* that are packed at a time, so that any model can be */
    TOUCHED_AT_ONCE = 16    /* weights, by one thread */
};

/* A row of the file's table. The rest of a matrix's description is made anew at each start. */
typedef struct {
    uint64_t offset, panel_bytes;
    uint64_t first_escape; /* from the offset; 0: it is not compact */
    uint8_t high_bytes[16];
} record;

static dn_weight_origin origin_of(const dn_packed_model *packed)
{
    const dn_model_setup *setup = &packed->setup;
    const dn_mesh *mesh = &packed->mesh;
    const dn_conversion *conversion = &setup->conversion;
    const char *kernels = packed->compute.kernels.name;
    uint64_t choices[] = {
        conversion->quantize, conversion->dequantize, setup->dtype, setup->activation_quant,
        packed->compact,      mesh->stages,           mesh->stage,  mesh->replicas,
        mesh->replica,        mesh->slices,           mesh->slice,  mesh->whole_experts,
        packed->lends_ends};
    dn_weight_origin origin = setup->origin;
    origin.place = dn_page_key_extend(&origin.place, choices, sizeof choices);
    origin.place = dn_page_key_extend(&origin.place, kernels, strlen(kernels));
    /* The file's name has only a part of the place. */
    origin.state = dn_page_key_extend(&origin.state, &origin.place, sizeof origin.place);
    origin.state = dn_page_key_extend(&origin.state, &packed->layout, sizeof packed->layout);
    return origin;
}

dn_page_key dn_place_of_weights(const dn_packed_model *packed)
{
    return origin_of(packed).place;
}

static dunlin_status open_fresh(const dn_weight_origin *origin, dn_weight_file *file,
                                dunlin_error *error)
{
    char *path = dn_weight_path(&origin->place);
    dunlin_status status = path ? dn_weight_file_open(path, file, error) : dn_fail_memory(error);
    const char *staleness = status == DUNLIN_OK ? dn_weight_file_staleness(file, origin) : NULL;
    if (staleness) {
        dn_weight_file_close(file);
        status = dn_fail(error, DUNLIN_ERROR_INVALID, "%s: %s", path, staleness);
    }
    free(path);
    return status;
}

bool dn_will_map_weights(const dn_packed_model *packed)
{
    if (!packed->setup.origin.folder)
        return false;
    dn_weight_origin origin = origin_of(packed);
    dn_weight_file file = {0};
    bool will = origin.writes || open_fresh(&origin, &file, NULL) == DUNLIN_OK;
    dn_weight_file_close(&file);
    return will;
}

static char *start_of(const dn_packed_weight *weight)
{
    return weight->vector ? (char *)weight->vector : weight->matrix.panels;
}

/* A compact matrix's escapes and their index lie behind its panels. */
static size_t stored_bytes(const dn_packed_model *packed, size_t id)
{
    const dn_matrix *matrix = &packed->weights[id].matrix;
    if (!matrix->compact.escapes)
        return dn_described_bytes(packed, id);
    const uint32_t *end =
        matrix->compact.first_escape + dn_divide_up(matrix->rows, matrix->panel_rows) + 1;
    return (size_t)((const char *)end - matrix->panels);
}

static dunlin_status write_weight(dn_weight_writer *writer, const dn_packed_model *packed,
                                  size_t id, record *row, dunlin_error *error)
{
    const dn_matrix *matrix = &packed->weights[id].matrix;
    const char *index = (const char *)matrix->compact.first_escape;
    *row = (record){writer->bytes, matrix->panel_bytes,
                    index ? (uint64_t)(index - matrix->panels) : 0};
    memcpy(row->high_bytes, matrix->compact.high_bytes, sizeof row->high_bytes);
    return dn_weight_writer_append(writer, start_of(&packed->weights[id]), stored_bytes(packed, id),
                                   error);
}

static dunlin_status write_batch(dn_weight_writer *writer, dn_packed_model *packed, dn_range ids,
                                 record *table, dunlin_error *error)
{
    dn_arena memory = {0};
    dunlin_status status = dn_fill_weights(packed, ids, &memory, error);
    for (size_t id = ids.first; status == DUNLIN_OK && id < ids.first + ids.count; id++)
        status = write_weight(writer, packed, id, &table[id], error);
    dn_arena_free(&memory);
    return status;
}

static dunlin_status write_all(dn_weight_writer *writer, dn_packed_model *packed, record *table,
                               dunlin_error *error)
{
    size_t count = packed->shard.weight_count, done = 0;
    for (size_t first = 0, end = 0; first < count; first = end) {
        if (!dn_progress("packing", done, packed->bytes))
            return dn_fail(error, DUNLIN_ERROR_STOPPED, "packing was stopped");
        for (size_t before = done; end < count && done - before < BATCH_BYTES; end++)
            done += dn_described_bytes(packed, end);
        DN_TRY(write_batch(writer, packed, (dn_range){first, end - first}, table, error));
    }
    DN_TRY(dn_weight_writer_finish(writer, table, count * sizeof *table, error));
    dn_progress("packing", packed->bytes, packed->bytes);
    return DUNLIN_OK;
}

static dunlin_status write_file(dn_weight_writer *writer, dn_packed_model *packed,
                                const dn_weight_origin *origin, dunlin_error *error)
{
    char summary[sizeof writer->footer.summary], rank[48] = "";
    if (dn_mesh_size(&packed->mesh) > 1)
        snprintf(rank, sizeof rank, ", for one of %zu ranks", dn_mesh_size(&packed->mesh));
    snprintf(summary, sizeof summary, "%s%s for %s%s", packed->target ? "draft, " : "",
             packed->format, packed->compute.kernels.name, rank);
    DN_TRY(dn_weight_writer_begin(writer, origin, summary, packed->bytes / 4 * 3, error));
    record *table = calloc(packed->shard.weight_count, sizeof *table);
    dunlin_status status = table ? write_all(writer, packed, table, error) : dn_fail_memory(error);
    free(table);
    return status;
}

static dunlin_status make_and_open(dn_packed_model *packed, const dn_weight_origin *origin,
                                   dunlin_error *error)
{
    dn_weight_writer writer;
    dunlin_status status = dn_weight_writer_await(&writer, error);
    /* Another process may have made it meanwhile. */
    if (status == DUNLIN_OK && open_fresh(origin, &packed->file, NULL) != DUNLIN_OK) {
        status = write_file(&writer, packed, origin, error);
        if (status == DUNLIN_OK)
            status = open_fresh(origin, &packed->file, error);
    }
    dn_weight_writer_end(&writer);
    return status;
}

static void point_into_file(dn_packed_model *packed)
{
    const record *table = packed->file.table;
    for (size_t id = 0; id < packed->shard.weight_count; id++) {
        char *start = (char *)packed->file.data + table[id].offset;
        dn_matrix *matrix = &packed->weights[id].matrix;
        dn_place_weight(packed, id, start);
        if (!table[id].first_escape)
            continue;
        matrix->panel_bytes = table[id].panel_bytes;
        matrix->compact.escapes = (const void *)(start + dn_matrix_bytes(matrix));
        matrix->compact.first_escape = (const void *)(start + table[id].first_escape);
        memcpy(matrix->compact.high_bytes, table[id].high_bytes, sizeof table->high_bytes);
    }
}

static void touch_weights(void *context, size_t thread, size_t begin, size_t end)
{
    (void)thread;
    const dn_packed_model *packed = context;
    for (size_t id = begin; id < end; id++)
        if (!packed->experts_on_disk || packed->shard.weights[id].part != DN_PART_EXPERTS)
            dn_bring_in(start_of(&packed->weights[id]), stored_bytes(packed, id));
}

static dunlin_status find_file(dn_packed_model *packed, dunlin_error *error)
{
    dn_weight_origin origin = origin_of(packed);
    dunlin_error fault;
    dunlin_status status = open_fresh(&origin, &packed->file, &fault);
    if (status == DUNLIN_OK)
        return DUNLIN_OK;
    /* A folder that is out of reach is as good as an empty one. */
    char *path = dn_weight_path(&origin.place);
    bool exists = path && access(path, F_OK) == 0;
    free(path);
    if (exists)
        dn_log(origin.writes ? DUNLIN_LOG_INFO : DUNLIN_LOG_WARNING, "%s; %s", fault.message,
               origin.writes ? "packing it again" : "it is not used until `dunlin pack` renews it");
    return origin.writes ? make_and_open(packed, &origin, error) : DUNLIN_OK;
}

dunlin_status dn_map_weights(dn_packed_model *packed, dunlin_error *error)
{
    if (packed->setup.origin.folder)
        DN_TRY(find_file(packed, error));
    if (!packed->file.data)
        return packed->experts_on_disk
                   ? dn_fail(error, DUNLIN_ERROR_MEMORY,
                             "these weights fit only with their experts on disk, but they are not "
                             "packed; run `dunlin pack` on them, with the same flags")
                   : DUNLIN_OK;
    point_into_file(packed);
    dn_advise_file(packed->file.data, packed->file.bytes, packed->experts_on_disk);
    dn_pool_for(packed->compute.pool, packed->shard.weight_count, TOUCHED_AT_ONCE, touch_weights,
                packed);
    return DUNLIN_OK;
}

void dn_bring_in_expert(const dn_packed_model *packed, const dn_mlp *expert)
{
    const dn_weight_id ids[] = {expert->gate.matrix, expert->up.matrix, expert->down.matrix};
    for (size_t i = 0; i < DN_COUNT(ids); i++)
        dn_bring_in(start_of(&packed->weights[ids[i]]), stored_bytes(packed, ids[i]));
}
