/* Holds a finished text to a schema, by the grammar that would have guided its writing. */
#include "grammar/schema/schema.h"
#include "grammar/states.h"

enum { MOST_COMPILING_WORK = 4 << 20, MOST_WORK_PER_BYTE = 1024 };

dunlin_status dn_schema_check(json_object *schema, const char *text)
{
    dn_graph graph;
    dn_states states;
    dn_graph_init(&graph);
    graph.work_limit = MOST_COMPILING_WORK;
    dn_expr root = dn_schema(&graph, schema);
    dn_graph_finish(&graph, root);
    dn_states_init(&states, &graph);
    dn_state state = dn_state_first(&states, root);
    for (; *text && state != DN_DEAD_STATE; text++) {
        uint32_t least = 0, most = 0;
        graph.work_limit += MOST_WORK_PER_BYTE;
        state = dn_state_after(&states, state, (uint8_t)*text, &least, &most);
    }
    dunlin_status status = !dn_graph_ok(&graph)                        ? graph.failure.status
                           : dn_state_facts_of(&states, state).accepts ? DUNLIN_OK
                                                                       : DUNLIN_ERROR_INVALID;
    dn_states_free(&states);
    dn_graph_free(&graph);
    return status;
}
