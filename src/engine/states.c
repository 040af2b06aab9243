#include "engine/states.h"

static dunlin_status accept_state(dn_replica *replica, dn_choice *choice, const float *state_D)
{
    dunlin_request *request = choice->request;
    dn_pooled_text *text = dn_choice_text(choice);
    DN_TRY(dn_text_take_state(request->texts, text, state_D, &request->failure));
    choice->sequence.reusable = text->needed.first;
    if (text->needed.count)
        return DUNLIN_OK;
    dn_output *entry = dn_choice_begin_output(choice, text->prompt.length, false);
    if (!entry)
        return dn_fail_memory(&request->failure);
    entry->output.values = entry->values = text->values;
    text->values = NULL;
    entry->output.value_count = dn_text_value_count(request->texts, text);
    entry->output.value_width = request->texts->pooling.dimensions;
    entry->output.cached_tokens = choice->sequence.cached;
    entry->output.finish = DUNLIN_FINISH_STOP;
    dn_output_list_append(&request->staged, entry);
    dn_replica_finish(replica, choice);
    dn_replica_feed(replica, request, 1);
    return DUNLIN_OK;
}

void dn_states_accept(dn_microbatch *batch, dn_replica *replica, const float *states_TD)
{
    for (size_t i = 0; i < batch->step->wanted_count; i++) {
        dn_choice *choice = batch->rows[i].choice;
        if (!choice->finished &&
            accept_state(replica, choice, states_TD + i * choice->request->texts->pooler->width) !=
                DUNLIN_OK)
            dn_replica_fail(replica, choice->request);
    }
    dn_lap(replica->profile, DN_OP_SAMPLING);
}
