/* Reading keywords, and saying where a bad one is. */
#include "grammar/schema/compiler.h"

#include <math.h>

static bool find_path(json_object *at, json_object *wanted, dn_buffer *path)
{
    size_t length = path->length;
    if (at == wanted)
        return true;
    for (size_t i = 0; i < dn_json_length(at); i++) {
        dn_buffer_printf(path, "/%zu", i);
        if (find_path(json_object_array_get_idx(at, i), wanted, path))
            return true;
        dn_buffer_truncate(path, length);
    }
    if (!json_object_is_type(at, json_type_object))
        return false;
    json_object_iter member;
    json_object_object_foreachC(at, member)
    {
        dn_buffer_printf(path, "/%.100s", member.key);
        if (find_path(member.val, wanted, path))
            return true;
        dn_buffer_truncate(path, length);
    }
    return false;
}

void dn_blame_keyword(dn_compiler *compiler, json_object *schema, const char *keyword)
{
    if (dn_graph_ok(compiler->graph) || compiler->has_path)
        return;
    compiler->has_path = true;
    dn_buffer path = {0};
    dn_buffer_append_text(&path, "#");
    find_path(compiler->root, schema, &path);
    dn_error_prefix(&compiler->graph->failure, "%s at %s", keyword, path.failed ? "?" : path.data);
    dn_buffer_free(&path);
}

dn_expr dn_refuse_keyword(dn_compiler *compiler, json_object *schema, const char *keyword,
                          const char *problem)
{
    if (dn_graph_ok(compiler->graph)) {
        dn_graph_fail(compiler->graph, "%s", problem);
        dn_blame_keyword(compiler, schema, keyword);
    }
    return DN_NOTHING;
}

void dn_refuse_any(dn_compiler *compiler, const dn_conjunction *all, const char *const *keywords)
{
    for (size_t i = 0; i < all->count; i++)
        for (const char *const *keyword = keywords; *keyword; keyword++)
            if (dn_json_get(all->schemas[i], *keyword))
                dn_refuse_keyword(compiler, all->schemas[i], *keyword, "it is not supported");
}

json_object *dn_keyword(dn_compiler *compiler, json_object *schema, const char *keyword,
                        json_type type)
{
    json_object *value = dn_json_get(schema, keyword);
    if (!value || json_object_is_type(value, type) ||
        (type == json_type_double && json_object_is_type(value, json_type_int)))
        return value;
    if (dn_graph_ok(compiler->graph)) {
        dn_graph_fail(compiler->graph, "it must be of type %s",
                      type == json_type_double ? "number" : json_type_to_name(type));
        dn_blame_keyword(compiler, schema, keyword);
    }
    return NULL;
}

static uint32_t read_count(dn_compiler *compiler, json_object *schema, const char *keyword,
                           uint32_t fallback)
{
    json_object *value = dn_keyword(compiler, schema, keyword, json_type_double);
    double count = value ? json_object_get_double(value) : fallback;
    if (count >= 0 && count == floor(count))
        return (uint32_t)fmin(count, DN_UNBOUNDED);
    return dn_refuse_keyword(compiler, schema, keyword, "it must be a whole number, at least 0");
}

void dn_read_counts(dn_compiler *compiler, const dn_conjunction *all, const char *least_keyword,
                    const char *most_keyword, uint32_t *least, uint32_t *most)
{
    *least = 0;
    *most = DN_UNBOUNDED;
    for (size_t i = 0; i < all->count; i++) {
        *least = (uint32_t)dn_max(*least, read_count(compiler, all->schemas[i], least_keyword, 0));
        *most = (uint32_t)dn_min(*most,
                                 read_count(compiler, all->schemas[i], most_keyword, DN_UNBOUNDED));
    }
}
