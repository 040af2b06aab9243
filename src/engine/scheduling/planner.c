#include "engine/scheduling/planner.h"

/* A request may keep this many seats, or a quarter of all, however many of its like wait: choices
 * that run together need their prompt's pages only once. */
enum { KEPT_SEATS = 8 };
/* Seats are freed for this many newcomers at a time, since not all may find tokens at once. */
enum { MOST_FREED_SEATS = 8 };

/* A prompt waits for a backlog of up to so many times its own work, and so many tokens for each
 * that it may generate, of which few answers fall short of USUAL_OUTPUT. It keeps two tokens
 * meanwhile, since with one it would count as decoding. */
enum { BACKLOG_PER_PROMPT = 16, BACKLOG_PER_OUTPUT = 32, USUAL_OUTPUT = 128, KEPT_TOKENS = 2 };
enum { LIKE_RATIO = 2 };    /* it waits for no prompt of more than so many times its work */
enum { ENDING_STEPS = 16 }; /* over which waits end */

void dn_planner_ration(dn_scheduler *scheduler, size_t steps_in_flight)
{
    size_t places = dn_divide_up(scheduler->running, steps_in_flight);
    for (dn_sequence *sequence = scheduler->oldest; sequence; sequence = sequence->younger) {
        sequence->resting = (sequence->awaited && !sequence->stand_in) || sequence->stalled;
        if (dn_is_decoding(sequence) && places == 0)
            sequence->resting = true;
        else if (dn_is_decoding(sequence))
            places--;
    }
}

static bool is_waiting(const dn_sequence *sequence)
{
    bool lacks_adapter = sequence->prompt->adapter && !sequence->adapter_slot;
    return !lacks_adapter && !sequence->lacks_rows && !sequence->running && !sequence->held &&
           !sequence->stalled && !sequence->crowded;
}

/* The sequences of one request, which follow each other. */
typedef struct {
    dn_sequence *first, *end, *youngest_running;
    size_t running, waiting;
} siblings;

static bool are_siblings(const dn_sequence *one, const dn_sequence *other)
{
    return other && dn_prompt_parent(one->prompt) == dn_prompt_parent(other->prompt);
}

static bool is_single(const dn_sequence *sequence)
{
    return !are_siblings(sequence, sequence->older) && !are_siblings(sequence, sequence->younger);
}

static siblings siblings_from(dn_sequence *first)
{
    siblings found = {first, first};
    for (; found.end && are_siblings(found.end, first); found.end = found.end->younger) {
        found.running += found.end->running;
        found.waiting += is_waiting(found.end);
        if (found.end->running)
            found.youngest_running = found.end;
    }
    return found;
}

static bool all_fit(const dn_scheduler *scheduler, size_t seats_each)
{
    size_t taken = 0, seats = scheduler->limits.max_sequences;
    for (siblings each = siblings_from(scheduler->oldest); each.first && taken <= seats;
         each = siblings_from(each.end))
        taken += dn_min(each.running + each.waiting, seats_each);
    return taken <= seats;
}

/* The seats that each request is entitled to. */
static size_t fair_seats(const dn_scheduler *scheduler)
{
    size_t most = scheduler->limits.max_sequences,
           least = dn_min(KEPT_SEATS, dn_divide_up(most, 4));
    while (least < most) {
        size_t middle = dn_divide_up(least + most, 2);
        if (all_fit(scheduler, middle))
            least = middle;
        else
            most = middle - 1;
    }
    return least;
}

/* Lets choices beyond their request's share have only seats that no other is entitled to. Returns
 * how many of the entitled are waiting. */
static size_t crowd_out(dn_scheduler *scheduler, size_t fair)
{
    size_t claimed = 0, entitled = 0;
    for (siblings each = siblings_from(scheduler->oldest); each.first;
         each = siblings_from(each.end))
        claimed += dn_max(each.running, dn_min(each.running + each.waiting, fair));
    for (siblings each = siblings_from(scheduler->oldest); each.first;
         each = siblings_from(each.end))
        for (dn_sequence *sequence = each.first; sequence != each.end;
             sequence = sequence->younger) {
            if (!is_waiting(sequence))
                continue;
            if (each.running++ < fair)
                entitled++;
            else
                sequence->crowded = claimed++ >= scheduler->limits.max_sequences;
        }
    return entitled;
}

static siblings most_running(const dn_scheduler *scheduler)
{
    siblings most = {0};
    for (siblings each = siblings_from(scheduler->oldest); each.first;
         each = siblings_from(each.end))
        if (each.running >= most.running)
            most = each;
    return most;
}

/* Takes seats from the requests that have more than `kept`, until `wanted` are free. */
static void free_seats(dn_scheduler *scheduler, size_t wanted, size_t kept)
{
    while (scheduler->running + wanted > scheduler->limits.max_sequences) {
        siblings most = most_running(scheduler);
        if (most.running <= kept)
            return;
        dn_scheduler_preempt(scheduler, most.youngest_running);
        most.youngest_running->crowded = true;
    }
}

/* Requests of one choice may always have a quarter of the seats. Returns how many of that quarter
 * they wait for. */
static size_t seats_due_to_singles(const dn_scheduler *scheduler)
{
    size_t running = 0, waiting = 0, quarter = dn_divide_up(scheduler->limits.max_sequences, 4);
    for (const dn_sequence *sequence = scheduler->oldest; sequence; sequence = sequence->younger) {
        running += is_single(sequence) && sequence->running;
        waiting += is_single(sequence) && is_waiting(sequence);
    }
    return dn_min(waiting, quarter - dn_min(running, quarter));
}

static void admit_singles(dn_scheduler *scheduler)
{
    size_t wanted = dn_min(seats_due_to_singles(scheduler), MOST_FREED_SEATS);
    free_seats(scheduler, wanted, 1);
    size_t claimed = scheduler->running + wanted;
    for (dn_sequence *sequence = scheduler->oldest; wanted && sequence;
         sequence = sequence->younger)
        if (is_waiting(sequence) && !is_single(sequence))
            sequence->crowded = claimed++ >= scheduler->limits.max_sequences;
}

static void share_seats(dn_scheduler *scheduler)
{
    if (scheduler->sequences <= scheduler->limits.max_sequences)
        return;
    size_t fair = fair_seats(scheduler);
    free_seats(scheduler, dn_min(crowd_out(scheduler, fair), MOST_FREED_SEATS), fair);
    admit_singles(scheduler);
}

/* The prompts' part of a step, while it is dealt out. */
typedef struct {
    dn_scheduler *scheduler;
    size_t tokens;   /* that are left */
    size_t owed;     /* pages, to the running sequences */
    bool is_ending;  /* all have had their turn, so none waits for its backlog */
    size_t withheld; /* tokens that the step has room for, but that would slow its streams */
} deal;

static bool takes_part(const dn_sequence *sequence)
{
    return sequence->running ? !sequence->resting && !sequence->held : is_waiting(sequence);
}

static size_t tokens_to_prefill(const dn_sequence *sequence)
{
    return takes_part(sequence) && !dn_is_decoding(sequence) ? sequence->length - sequence->computed
                                                             : 0;
}

/* A backlog is of the younger prompts that came with one, and of all older ones, which go first. */
static void count_backlogs(const dn_scheduler *scheduler)
{
    size_t older = 0, younger = 0, longest = 0;
    for (const dn_sequence *sequence = scheduler->oldest; sequence; sequence = sequence->younger)
        older += tokens_to_prefill(sequence);
    for (dn_sequence *sequence = scheduler->youngest; sequence; sequence = sequence->older) {
        if (sequence->younger && sequence->younger->arrival != sequence->arrival)
            younger = longest = 0;
        size_t tokens = tokens_to_prefill(sequence), own = sequence->length - sequence->cached;
        older -= tokens;
        sequence->backlog = younger ? older + younger : 0;
        sequence->longest_behind = longest;
        if (tokens && sequence->length == sequence->prompt->length) {
            younger += tokens;
            longest = dn_max(longest, own);
        }
    }
}

/* Like prompts that come together start their answers together. The first ones' streams would keep
 * the others' steps short, and the last ones would then decode in a half-empty batch. */
static bool waits_for_backlog(const deal *open, const dn_sequence *sequence)
{
    size_t own = sequence->length - sequence->cached;
    return !open->is_ending && sequence->backlog && sequence->length == sequence->prompt->length &&
           own > DN_PAGE_TOKENS && sequence->longest_behind <= LIKE_RATIO * own &&
           sequence->backlog <= BACKLOG_PER_PROMPT * own &&
           sequence->backlog <= BACKLOG_PER_OUTPUT * dn_min(sequence->most_output, USUAL_OUTPUT) &&
           sequence->most_output > 1;
}

static size_t tokens_due(const deal *open, dn_sequence *sequence)
{
    if (!sequence->running)
        return sequence->length -
               dn_scheduler_cached_tokens(open->scheduler, sequence, &sequence->probe);
    size_t end = sequence->length - (waits_for_backlog(open, sequence) ? KEPT_TOKENS : 0);
    return end - dn_min(sequence->computed + sequence->allotted, end);
}

static size_t most_pages_of(const deal *open, const dn_sequence *sequence)
{
    const dn_scheduler_limits *limits = &open->scheduler->limits;
    return dn_pages_needed(limits->tables, sequence->length, limits->max_tokens);
}

/* A tile that sees ahead is a span of its own, however much that slows the streams. */
static size_t cut_at_tiles(deal *open, const dn_sequence *sequence, size_t tokens)
{
    bool is_whole;
    size_t most = dn_images_longest_span(sequence->prompt->images, sequence->computed, &is_whole);
    if (!is_whole)
        return dn_min(tokens, most - sequence->allotted);
    if (sequence->allotted || most > open->tokens + open->withheld)
        return 0;
    size_t lacking = most - dn_min(most, open->tokens);
    open->withheld -= lacking;
    open->tokens += lacking;
    return most;
}

/* Starts the sequence if need be, and gives it up to `most` tokens. False if it lacks room to
 * start. */
static bool allot(deal *open, dn_sequence *sequence, size_t most)
{
    bool starts = !sequence->running;
    if (starts) {
        if (sequence->resting || !dn_scheduler_start(open->scheduler, sequence, open->owed))
            return sequence->lacks_rows;
        open->owed += dn_scheduler_pages_owed(open->scheduler, sequence);
    }
    /* A snapshot that a sequence starts from is kept only for this step. */
    size_t tokens =
        cut_at_tiles(open, sequence, dn_min(dn_max(tokens_due(open, sequence), starts), most));
    sequence->allotted += tokens;
    open->tokens -= tokens;
    return true;
}

static void deal_in_order(deal *open, size_t kept_tokens)
{
    bool admitting = true;
    for (dn_sequence *sequence = open->scheduler->oldest; sequence && open->tokens > kept_tokens;
         sequence = sequence->younger)
        if (takes_part(sequence) && (sequence->running || admitting))
            admitting &= allot(open, sequence, open->tokens - kept_tokens);
}

/* Whether a sequence may go before `passed`, the oldest that waits, if any: that one must still
 * find a seat and its pages. */
static bool leaves_room(const deal *open, const dn_sequence *sequence, const dn_sequence *passed)
{
    const dn_scheduler *scheduler = open->scheduler;
    if (sequence->running)
        return true;
    if (scheduler->running + (passed ? 2 : 1) > scheduler->limits.max_sequences)
        return false;
    return !passed || open->owed + most_pages_of(open, passed) + most_pages_of(open, sequence) <=
                          dn_pages_available(scheduler->pages);
}

/* To prompts that have had nothing and can end in this step; with `one_each`, to one choice of a
 * request. */
static void deal_to_ending(deal *open, bool one_each)
{
    const dn_sequence *passed = NULL, *last = NULL;
    for (dn_sequence *sequence = open->scheduler->oldest; sequence && open->tokens;
         sequence = sequence->younger) {
        if (!takes_part(sequence))
            continue;
        if (!sequence->allotted && !(one_each && are_siblings(sequence, last)) &&
            leaves_room(open, sequence, passed) && tokens_due(open, sequence) <= open->tokens &&
            !dn_scheduler_would_repeat(open->scheduler, sequence))
            allot(open, sequence, open->tokens);
        last = sequence;
        if (!passed && !sequence->running)
            passed = sequence;
    }
}

/* Only a prompt of half another's length passes it: taking turns, both of a like pair end late. */
static void deal_to_shortest(deal *open)
{
    dn_sequence *shortest = NULL, *passed = NULL;
    size_t least = SIZE_MAX;
    for (dn_sequence *sequence = open->scheduler->oldest; sequence && open->tokens;
         sequence = sequence->younger) {
        if (!takes_part(sequence))
            continue;
        size_t due = leaves_room(open, sequence, passed) ? tokens_due(open, sequence) : 0;
        if (due && due <= least / 2 && !dn_scheduler_would_repeat(open->scheduler, sequence)) {
            shortest = sequence;
            least = due;
        }
        if (!passed && !sequence->running)
            passed = sequence;
    }
    if (shortest)
        allot(open, shortest, open->tokens);
}

/* With tokens left, there is nothing more to wait for. Prompts of one length must not all end in
 * one step, or their streams would also all take new pages in one, and touching new memory is slow
 * in a virtual machine. */
static void end_waiting(deal *open)
{
    size_t places = dn_divide_up(open->scheduler->running, ENDING_STEPS);
    open->is_ending = true;
    for (dn_sequence *sequence = open->scheduler->oldest; sequence && places;
         sequence = sequence->younger)
        places -= sequence->allotted && sequence->allotted == tokens_to_prefill(sequence);
    for (dn_sequence *sequence = open->scheduler->oldest; sequence && open->tokens;
         sequence = sequence->younger) {
        if (!sequence->running || !takes_part(sequence) || !tokens_due(open, sequence) ||
            (!sequence->allotted && !places))
            continue;
        places -= !sequence->allotted;
        allot(open, sequence, open->tokens);
    }
}

/* Gives the decoding sequences their tokens. */
static deal open_deal(dn_scheduler *scheduler, size_t mixed_tokens)
{
    deal open = {scheduler, scheduler->limits.max_tokens, 0};
    bool streaming = false;
    for (dn_sequence *sequence = scheduler->oldest; sequence; sequence = sequence->younger) {
        sequence->allotted = dn_is_decoding(sequence) ? 1 + sequence->drafted : 0;
        open.tokens -= sequence->allotted;
        open.owed += sequence->running ? dn_scheduler_pages_owed(scheduler, sequence) : 0;
        streaming |= sequence->allotted ||
                     (sequence->resting && sequence->length > sequence->prompt->length);
    }
    open.withheld = streaming ? open.tokens - dn_min(open.tokens, mixed_tokens) : 0;
    open.tokens -= open.withheld;
    return open;
}

/* Up to `most` of the request's sequences that fit whole. */
static void deal_whole_to(deal *open, siblings request, size_t most)
{
    for (dn_sequence *sequence = request.first; sequence != request.end && most && open->tokens;
         sequence = sequence->younger)
        if (is_waiting(sequence) && sequence->length <= open->tokens) {
            if (!allot(open, sequence, open->tokens))
                return;
            most--;
        }
}

/* Requests take turns to go first, so a long text finds room. Each gets one text before any gets
 * more, so a query does not wait for a corpus. */
static void deal_whole(deal *open)
{
    const dn_scheduler *scheduler = open->scheduler;
    size_t requests = 0;
    siblings each;
    for (each = siblings_from(scheduler->oldest); each.first; each = siblings_from(each.end))
        requests++;
    each = siblings_from(scheduler->oldest);
    for (size_t turn = scheduler->steps % dn_max(requests, 1); turn; turn--)
        each = siblings_from(each.end);
    for (size_t i = 0; i < 2 * requests; i++) {
        deal_whole_to(open, each, i < requests ? 1 : SIZE_MAX);
        each = siblings_from(each.end ? each.end : scheduler->oldest);
    }
}

static void deal_in_chunks(dn_scheduler *scheduler, size_t mixed_tokens)
{
    share_seats(scheduler);

    count_backlogs(scheduler);
    deal open = open_deal(scheduler, mixed_tokens);
    deal_in_order(&open, open.tokens / 2);
    deal_to_ending(&open, true);
    deal_to_ending(&open, false);
    deal_to_shortest(&open);
    deal_in_order(&open, 0);
    end_waiting(&open);
}

void dn_planner_fill(dn_scheduler *scheduler, size_t mixed_tokens, dn_step *step)
{
    for (dn_sequence *sequence = scheduler->oldest; sequence; sequence = sequence->younger) {
        sequence->crowded = false;
        dn_scheduler_drop_stale_pages(scheduler, sequence);
    }
    if (scheduler->limits.keeps_whole) {
        deal open = open_deal(scheduler, mixed_tokens);
        deal_whole(&open);
    } else {
        deal_in_chunks(scheduler, mixed_tokens);
    }

    step->token_count = step->span_count = step->page_count = step->wanted_count = 0;
    for (dn_sequence *sequence = scheduler->oldest; sequence; sequence = sequence->younger)
        if (sequence->running && sequence->allotted)
            dn_scheduler_add_span(scheduler, sequence, sequence->allotted, step);
}
