#include "engine/replica.h"

#include "engine/request/constraint.h"

/* Later choices wait for the first to run the prompt, and then find its pages in the cache. */
void dn_replica_update_holds(dunlin_request *request)
{
    for (size_t i = 0; i < request->sampling.choices; i++)
        request->choices[i].sequence.held = request->paused || request->deferred ||
                                            request->choices[i].waits ||
                                            (i > 0 && !request->prompt_ran);
}

void dn_replica_feed(dn_replica *replica, dunlin_request *request, size_t more)
{
    for (; more && request->fed < request->sampling.choices; more--)
        dn_scheduler_add(&replica->scheduler, &request->choices[request->fed++].sequence);
}

void dn_replica_add(dn_replica *replica, dunlin_request *request)
{
    dn_replica_update_holds(request);
    dn_replica_feed(replica, request,
                    request->texts ? 2 * replica->scheduler.limits.max_sequences : SIZE_MAX);
}

void dn_replica_pause(dn_replica *replica, dunlin_request *request, bool paused)
{
    request->paused = paused;
    dn_replica_update_holds(request);
    for (size_t i = 0; paused && i < request->sampling.choices; i++)
        dn_scheduler_suspend(&replica->scheduler, &request->choices[i].sequence);
}

void dn_replica_finish(dn_replica *replica, dn_choice *choice)
{
    if (choice->finished)
        return;
    choice->finished = true;
    if (--choice->request->unfinished == 0)
        choice->request->mask_job.abandoned = true;
    if (dn_choice_index(choice) < choice->request->fed)
        dn_scheduler_remove(&replica->scheduler, &choice->sequence);
}

void dn_replica_fail(dn_replica *replica, dunlin_request *request)
{
    for (size_t i = 0; i < request->sampling.choices; i++)
        dn_replica_finish(replica, &request->choices[i]);
}

void dn_replica_fail_memory(dn_replica *replica, dunlin_request *request)
{
    dn_error_set(&request->failure, DUNLIN_ERROR_MEMORY, NULL, "out of memory");
    dn_replica_fail(replica, request);
}

static void end_without_tokens(dn_replica *replica, dunlin_request *request, dunlin_finish reason)
{
    for (size_t i = 0; i < request->sampling.choices; i++) {
        dn_choice *choice = &request->choices[i];
        if (choice->finished)
            continue;
        dn_output *entry = dn_choice_begin_output(choice, choice->sequence.length, false);
        if (!entry) {
            dn_replica_fail_memory(replica, request);
            return;
        }
        entry->output.top_count = 0;
        entry->output.finish = reason;
        dn_output_list_append(&request->staged, entry);
        dn_replica_finish(replica, choice);
    }
}

void dn_replica_cancel(dn_replica *replica, dunlin_request *request)
{
    end_without_tokens(replica, request, DUNLIN_FINISH_CANCELLED);
}

size_t dn_replica_cost(const dn_replica *replica, const dunlin_request *request)
{
    /* An answer's length is unknown, so each counts as this many tokens of a prompt. */
    enum { ANSWER_TOKENS = 128 };
    const dn_sequence *first = &request->choices[0].sequence;
    size_t cost =
        first->length - dn_scheduler_cached_tokens(&replica->scheduler, first, &(dn_probe){0});
    for (const dn_sequence *other = replica->scheduler.oldest; other; other = other->younger)
        cost += ANSWER_TOKENS + (other->held ? 0 : other->length - other->computed);
    return cost;
}

bool dn_replica_has_mask(dn_replica *replica, dn_choice *choice)
{
    dunlin_request *request = choice->request;
    if (!choice->lacks_mask || request->mask_job.busy)
        return !choice->lacks_mask;
    bool ready;
    if (dn_constraint_mask(&request->sampling, &choice->cursor, DN_IN_A_HURRY, &ready,
                           &request->failure) != DUNLIN_OK) {
        dn_replica_fail(replica, request);
        return false;
    }
    choice->lacks_mask = !ready;
    return ready;
}

void dn_replica_find_masks(dn_replica *replica, dunlin_request *request, dn_masker *masker)
{
    dn_mask_job *job = &request->mask_job;
    if (!job->guide)
        return;
    bool was_busy = job->busy;
    size_t slow = 0;
    for (dn_choice *choice = request->choices;
         choice < request->choices + request->sampling.choices; choice++) {
        /* After one slow mask, the step does not stop to try the request's others. */
        choice->sequence.stalled =
            !choice->finished &&
            (was_busy || slow ? choice->lacks_mask : !dn_replica_has_mask(replica, choice));
        if (choice->sequence.stalled && !was_busy)
            job->cursors[slow++] = &choice->cursor;
    }
    if (slow) {
        job->count = slow;
        dn_masker_add(masker, job);
    }
}

void dn_replica_end_prompt(dn_replica *replica, dunlin_request *request)
{
    request->prompt_ran = true;
    dn_replica_update_holds(request);
    if (request->max_tokens == 0)
        end_without_tokens(replica, request, DUNLIN_FINISH_LENGTH);
}
