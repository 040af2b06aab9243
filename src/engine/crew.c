#include "engine/crew.h"

#include "base/clock.h"

#include <math.h>

enum { CALLS_PER_PATIENCE = 4 };

typedef enum { LAUNCH, LAND, DISCARD, MEASURE, ROLL_CALL, DISMISS } order_kind;

typedef struct {
    uint64_t kind;
    uint64_t tokens, spans, pages, wanted, embedded_tokens; /* of a step */
    uint64_t first_page;                                    /* of `pages` to discard */
} order;

typedef struct {
    double bytes_per_s, flops_per_s; /* 0 without the memory to measure */
} reply;

static size_t row_bytes(const dn_crew *crew)
{
    return crew->setup.model->width * sizeof(float);
}

static size_t tap_bytes(const dn_crew *crew)
{
    return crew->setup.reader ? crew->setup.reader->tap_count * row_bytes(crew) : 0;
}

static size_t pool_bytes(const dn_crew *crew)
{
    return crew->setup.pages * crew->cache.kv.page_bytes;
}

static void lay_out(dn_crew *crew, dn_arena *arena)
{
    dn_crew_setup setup = crew->setup;
    const dn_mesh *mesh = &crew->mesh;
    dn_decoder_lay_out(&crew->decoder,
                       (dn_decoder_setup){setup.model, setup.compute, setup.limits, crew->cache,
                                          crew->page_memory, setup.reader},
                       arena);
    if (!dn_mesh_leads(mesh))
        dn_step_lay_out(&crew->step, setup.limits, crew->cache.groups.count, row_bytes(crew),
                        arena);
    else if (mesh->slices * mesh->replicas > 1)
        crew->logit_slice = dn_arena_take(arena, DN_LOGIT_ROWS, setup.model->vocab * sizeof(float));
    size_t landings = mesh->stages > 1 && mesh->stage == 0 ? mesh->stages : 0;
    crew->landings = dn_arena_take(arena, landings, sizeof(dn_landing));
    for (size_t i = 0; i < landings; i++) {
        dn_landing landing = {dn_arena_take(arena, setup.limits.tokens, row_bytes(crew))};
        landing.taps = dn_arena_take(arena, setup.limits.tokens, tap_bytes(crew));
        if (crew->landings)
            crew->landings[i] = landing;
    }
}

static dn_crew crew_for(dn_crew_setup setup)
{
    return (dn_crew){setup, setup.model->shard.mesh,
                     dn_cache_plan_for(setup.model, setup.compute, false), .last_call = dn_now()};
}

size_t dn_crew_bytes(dn_crew_setup setup)
{
    dn_crew crew = crew_for(setup);
    lay_out(&crew, &crew.arena);
    return crew.arena.used;
}

dunlin_status dn_crew_init(dn_crew *crew, dn_crew_setup setup, dunlin_error *error)
{
    *crew = crew_for(setup);
    crew->page_memory = dn_map(pool_bytes(crew));
    if (!crew->page_memory)
        return dn_fail(
            error, DUNLIN_ERROR_MEMORY,
            "cannot reserve %.2f GB of memory for the KV cache; lower kv_cache_memory_bytes",
            (double)pool_bytes(crew) / 1e9);
    lay_out(crew, &crew->arena);
    DN_TRY(dn_arena_commit(&crew->arena, "work space", error));
    lay_out(crew, &crew->arena);
    return DUNLIN_OK;
}

void dn_crew_free(dn_crew *crew)
{
    dn_arena_free(&crew->arena);
    dn_unmap(crew->page_memory, pool_bytes(crew));
}

/* The rank in this one's place, `stages` further round the ring. */
static size_t counterpart(const dn_crew *crew, size_t stages)
{
    const dn_mesh *mesh = &crew->mesh;
    return dn_mesh_rank(mesh, (mesh->stage + stages) % mesh->stages, mesh->replica, mesh->slice);
}

static bool is_last_stage(const dn_crew *crew)
{
    return crew->mesh.stage + 1 == crew->mesh.stages;
}

static order order_for(order_kind kind, const dn_step *step)
{
    order made = {kind, step->token_count, step->span_count, step->page_count, step->wanted_count};
    for (size_t t = 0; kind == LAUNCH && t < step->token_count; t++)
        if (step->token_T[t] == DN_EMBEDDED_TOKEN)
            made.embedded_tokens = t + 1;
    return made;
}

static void transfer_step(const dn_crew *crew, size_t peer, const order *launch,
                          const dn_step *step, bool outgoing)
{
    dn_transfer transfers[] = {
        {peer, step->token_T, launch->tokens * sizeof(int32_t), outgoing},
        {peer, step->spans, launch->spans * sizeof(dn_span), outgoing},
        {peer, step->pages, launch->pages * sizeof(dn_page), outgoing},
        {peer, step->wanted, launch->wanted * sizeof(uint32_t), outgoing},
        {peer, step->embeddings, launch->embedded_tokens * row_bytes(crew), outgoing},
    };
    dn_exchange(transfers, DN_COUNT(transfers));
    dn_lap(crew->setup.compute->profile, DN_OP_EXCHANGE);
}

static void transfer_stream(const dn_crew *crew, size_t peer, const dn_step *step, bool outgoing)
{
    bool returns = outgoing && is_last_stage(crew);
    size_t rows = returns ? step->wanted_count : step->token_count;
    dn_channel channel = returns ? DN_CHANNEL_RETURN : DN_CHANNEL_MAIN;
    dn_transfer transfers[] = {
        {peer, crew->decoder.work.residual_TD, rows * row_bytes(crew), outgoing,
         .channel = channel},
        {peer, crew->decoder.taps, step->token_count * tap_bytes(crew), outgoing,
         .channel = channel},
    };
    dn_exchange(transfers, DN_COUNT(transfers));
    dn_lap(crew->setup.compute->profile, DN_OP_EXCHANGE);
}

/* Posted early: the last stage must be able to hand its rows over while this one waits to send. */
static void expect_return(dn_crew *crew, const dn_step *step)
{
    dn_landing *landing = &crew->landings[crew->launched % crew->mesh.stages];
    size_t last = counterpart(crew, crew->mesh.stages - 1);
    landing->transfers[0] =
        dn_from_rank(last, landing->residual_TD, step->wanted_count * row_bytes(crew));
    landing->transfers[1] = dn_from_rank(last, landing->taps, step->token_count * tap_bytes(crew));
    for (size_t i = 0; i < DN_COUNT(landing->transfers); i++) {
        landing->transfers[i].channel = DN_CHANNEL_RETURN;
        dn_post(&landing->transfers[i]);
    }
}

static void run_stage(dn_crew *crew, const dn_step *step)
{
    const dn_mesh *mesh = &crew->mesh;
    if (mesh->stage > 0)
        transfer_stream(crew, counterpart(crew, mesh->stages - 1), step, false);
    else if (mesh->stages > 1)
        expect_return(crew, step);
    crew->launched++;
    dn_decoder_forward(&crew->decoder, step);
    if (!is_last_stage(crew)) {
        order launch = order_for(LAUNCH, step);
        launch.embedded_tokens = 0;
        dn_send(counterpart(crew, 1), &launch, sizeof launch);
        transfer_step(crew, counterpart(crew, 1), &launch, step, true);
    }
    if (mesh->stages > 1)
        transfer_stream(crew, counterpart(crew, 1), step, true);
}

static void take_return(dn_crew *crew)
{
    size_t flight = crew->landed++ % crew->mesh.stages;
    if (crew->mesh.stages == 1)
        return;
    dn_landing *landing = &crew->landings[flight];
    dn_await(landing->transfers, DN_COUNT(landing->transfers));
    dn_lap(crew->setup.compute->profile, DN_OP_EXCHANGE);
    memcpy(crew->decoder.work.residual_TD, landing->residual_TD, landing->transfers[0].bytes);
    if (crew->setup.reader)
        memcpy(crew->decoder.taps, landing->taps, landing->transfers[1].bytes);
}

static void hand_in_results(dn_crew *crew, const order *land)
{
    size_t vocab = crew->setup.model->shard.vocab.count;
    take_return(crew);
    if (crew->setup.reader && crew->mesh.slice == 0)
        dn_send(0, crew->decoder.taps, land->tokens * tap_bytes(crew));
    for (size_t first = 0; first < land->wanted; first += DN_LOGIT_ROWS) {
        size_t count = dn_min(DN_LOGIT_ROWS, land->wanted - first);
        dn_decoder_own_logits(&crew->decoder, first, count, vocab);
        dn_send(0, crew->decoder.logits, count * vocab * sizeof(float));
    }
}

/* An order that is not about a step. It goes on to the next stage first. */
static reply do_chore(dn_crew *crew, const order *chore)
{
    reply done = {0, 0};
    size_t page_bytes = crew->cache.kv.page_bytes;
    if (!is_last_stage(crew))
        dn_send(counterpart(crew, 1), chore, sizeof *chore);
    if (chore->kind == DISCARD)
        dn_discard(crew->page_memory + chore->first_page * page_bytes, chore->pages * page_bytes);
    if (chore->kind == MEASURE)
        dn_compute_limits(crew->setup.compute, crew->setup.last_cache_bytes, &done.bytes_per_s,
                          &done.flops_per_s, NULL);
    return done;
}

void dn_crew_follow(dn_crew *crew)
{
    size_t superior = crew->mesh.stage ? counterpart(crew, crew->mesh.stages - 1) : 0;
    dn_step *step = &crew->step;
    for (order next = {ROLL_CALL}; next.kind != DISMISS;) {
        dn_receive_idly(superior, &next, sizeof next);
        if (next.kind == LAUNCH) {
            step->token_count = next.tokens;
            step->span_count = next.spans;
            step->page_count = next.pages;
            step->wanted_count = next.wanted;
            transfer_step(crew, superior, &next, step, false);
            run_stage(crew, step);
        } else if (next.kind == LAND) {
            hand_in_results(crew, &next);
        } else {
            reply done = do_chore(crew, &next);
            if (next.kind != DISCARD)
                dn_send(0, &done, sizeof done);
        }
    }
}

static void order_group(const dn_crew *crew, size_t group, order given, const dn_step *step)
{
    for (size_t slice = group == 0; slice < crew->mesh.slices; slice++) {
        size_t rank = dn_mesh_rank(&crew->mesh, 0, group, slice);
        dn_send(rank, &given, sizeof given);
        if (given.kind == LAUNCH)
            transfer_step(crew, rank, &given, step, true);
    }
}

void dn_crew_launch(dn_crew *crew, const dn_step *steps)
{
    crew->last_call = dn_now();
    for (size_t group = 0; group < crew->mesh.replicas; group++)
        order_group(crew, group, order_for(LAUNCH, &steps[group]), &steps[group]);
    run_stage(crew, &steps[0]);
}

void dn_crew_land(dn_crew *crew, const dn_step *steps)
{
    for (size_t group = 0; group < crew->mesh.replicas; group++)
        order_group(crew, group, order_for(LAND, &steps[group]), NULL);
    take_return(crew);
}

float *dn_crew_taps(dn_crew *crew, size_t group, const dn_step *step)
{
    if (crew->setup.reader && group > 0)
        dn_receive(dn_mesh_rank(&crew->mesh, 0, group, 0), crew->decoder.taps,
                   step->token_count * tap_bytes(crew));
    return crew->decoder.taps;
}

float *dn_crew_logits(dn_crew *crew, size_t group, size_t first, size_t count)
{
    const dn_model *model = crew->setup.model;
    size_t stride = dn_logit_stride(model);
    if (group == 0)
        dn_decoder_own_logits(&crew->decoder, first, count, stride);
    for (size_t slice = group == 0; slice < crew->mesh.slices; slice++) {
        dn_range vocab = dn_share_of_width(model->vocab, crew->mesh.slices, slice);
        dn_receive(dn_mesh_rank(&crew->mesh, 0, group, slice), crew->logit_slice,
                   count * vocab.count * sizeof(float));
        for (size_t row = 0; row < count; row++)
            memcpy(crew->decoder.logits + row * stride + vocab.first,
                   crew->logit_slice + row * vocab.count, vocab.count * sizeof(float));
        dn_lap(crew->setup.compute->profile, DN_OP_EXCHANGE);
    }
    return dn_decoder_pad_logits(&crew->decoder, count);
}

void dn_crew_discard(dn_crew *crew, size_t group, dn_page first, size_t count)
{
    order discard = {DISCARD, .pages = count, .first_page = first};
    order_group(crew, group, discard, NULL);
    if (group == 0)
        do_chore(crew, &discard);
}

/* The sum of the replies, or zeros if any rank's was. */
static reply call_all(dn_crew *crew, order_kind kind)
{
    order call = {kind};
    crew->last_call = dn_now();
    for (size_t group = 0; group < crew->mesh.replicas; group++)
        order_group(crew, group, call, NULL);
    reply sum = do_chore(crew, &call);
    for (size_t rank = 1; rank < dn_mesh_size(&crew->mesh); rank++) {
        reply done;
        dn_receive(rank, &done, sizeof done);
        sum = sum.bytes_per_s > 0 && done.bytes_per_s > 0
                  ? (reply){sum.bytes_per_s + done.bytes_per_s, sum.flops_per_s + done.flops_per_s}
                  : (reply){0, 0};
    }
    return sum;
}

dunlin_status dn_crew_measure(dn_crew *crew, double *bytes_per_s, double *flops_per_s,
                              dunlin_error *error)
{
    reply sum = call_all(crew, MEASURE);
    *bytes_per_s = sum.bytes_per_s;
    *flops_per_s = sum.flops_per_s;
    return sum.bytes_per_s > 0 ? DUNLIN_OK : dn_fail_memory(error);
}

double dn_crew_keep_alive(dn_crew *crew)
{
    if (dn_mesh_size(&crew->mesh) == 1)
        return INFINITY;
    double interval_s = dn_ranks_patience() / CALLS_PER_PATIENCE;
    if (dn_now() >= crew->last_call + interval_s)
        call_all(crew, ROLL_CALL);
    return crew->last_call + interval_s;
}

void dn_crew_dismiss(dn_crew *crew)
{
    call_all(crew, DISMISS);
}
