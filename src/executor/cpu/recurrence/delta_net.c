#include "executor/cpu/recurrence/delta_net.h"

#include "executor/cpu/recurrence/slots.h"

#include <assert.h>
#include <math.h>

enum { CHUNK_TOKENS = 32 };
static const float LEAST_FACTOR = 0x1p-40F;

/* A token's row of `projected`, in floats. The queries come first. */
typedef struct {
    size_t key, value, gate, decay, strength, size;
} projected_row;

typedef struct {
    const dn_workspace *work;
    const dn_delta_scratch *scratch;
    const dn_delta_block *block;
    size_t slot_offset;
    dn_head_record record;
    projected_row row;
    dn_operand output;
} job;

/* One value head of one span, on its way through the tokens. */
typedef struct {
    const job *net;
    size_t head, key_head;
    float rate;
    const float *state;      /* as it is now: in a slot, or in `unsaved` */
    const float *next_state; /* the next head's, to prefetch */
    float *unsaved;
    float *inputs;    /* the convolution's history, and then a chunk's rows */
    float *convolved; /* a chunk's rows, whose values become its outputs */
} head_run;

static projected_row projected_row_for(const dn_delta_block *block)
{
    projected_row row = {.key = block->key_heads * block->key_dim};
    row.value = 2 * row.key;
    row.gate = dn_delta_channels(block);
    row.decay = row.gate + block->value_heads * block->value_dim;
    row.strength = row.decay + block->value_heads;
    /* An odd number of cache lines, so that a head's tokens spread over the cache's sets. */
    row.size = dn_round_up(row.strength + block->value_heads, 16) | 16;
    return row;
}

void dn_delta_net_need(dn_needs *needs, const dn_delta_block *block)
{
    dn_need(&needs->projected, projected_row_for(block).size);
    dn_need(&needs->hidden, block->value_heads * block->value_dim);
    dn_need(&needs->delta_floats, dn_head_record_for(block, 2 * (size_t)CHUNK_TOKENS).size);
}

void dn_delta_net_lay_out(dn_delta_scratch *scratch, const dn_workspace *work,
                          const dn_needs *needs, char *slots, dn_arena *arena)
{
    const dn_model *model = work->model;
    scratch->slots = slots;
    scratch->layer_offsets = dn_arena_take(arena, model->layer_count, sizeof(size_t));
    scratch->slot_bytes = dn_lay_out_slot(model, work->limits.tail, scratch->layer_offsets);
    scratch->thread_floats = needs->delta_floats;
    scratch->threads =
        dn_arena_take(arena, needs->delta_floats, work->compute->threads * sizeof(float));
}

static float *record_in(const head_run *run, uint32_t slot)
{
    const job *net = run->net;
    void *layer = net->scratch->slots + slot * net->scratch->slot_bytes + net->slot_offset;
    return (float *)layer + run->head * net->record.size;
}

static float *projected_at(const job *net, size_t token)
{
    return net->work->projected + token * net->row.size;
}

/* Copies the head's inputs for some of the step's tokens into rows of a record. */
static void gather_inputs(const head_run *run, float *rows, dn_range tokens)
{
    const job *net = run->net;
    const dn_head_record *record = &net->record;
    size_t key_dim = net->block->key_dim, value_dim = net->block->value_dim;
    for (size_t t = 0; t < tokens.count; t++, rows += record->row) {
        const float *from = projected_at(net, tokens.first + t);
        memcpy(rows, from + run->key_head * key_dim, key_dim * sizeof *rows);
        memcpy(rows + record->key, from + net->row.key + run->key_head * key_dim,
               key_dim * sizeof *rows);
        memcpy(rows + record->value, from + net->row.value + run->head * value_dim,
               value_dim * sizeof *rows);
        rows[record->decay] = from[net->row.decay + run->head];
        rows[record->strength] = from[net->row.strength + run->head];
    }
}

/* One head's channels, which lie at `place` in a row. Returns their sum of squares. */
static float convolve(const head_run *run, size_t token, size_t place, dn_weight_id taps,
                      size_t head, size_t heads, size_t dim)
{
    const dn_workspace *work = run->net->work;
    size_t row = run->net->record.row;
    return work->compute->kernels.convolve(
        run->convolved + token * row + place,
        &(dn_convolution){.x = run->inputs + token * row + place,
                          .weights = dn_packed_vector(work->packed, taps) + head * dim,
                          .x_stride = row,
                          .weight_stride = heads * dim,
                          .taps = run->net->block->taps,
                          .channels = dim});
}

/* Exactly 0 once it leaves nothing of the state, which keeps denormals out of it. */
static float decay_of(float rate, float input)
{
    float exponent = -rate * (input > 20 ? input : log1pf(expf(input)));
    return exponent < -30 ? 0 : expf(exponent);
}

/* Decays gather in `factor`, and reach the strips only when it gets small. Keys and queries are
 * not normalised either, but for the numbers that go with them. */
static dn_delta_factors prepare_token(const head_run *run, size_t token, float *factor)
{
    const dn_delta_block *block = run->net->block;
    const dn_head_record *record = &run->net->record;
    size_t K = block->key_heads, H = block->key_dim;
    float query_squares = convolve(run, token, 0, block->query_taps, run->key_head, K, H);
    float key_squares = convolve(run, token, record->key, block->key_taps, run->key_head, K, H);
    convolve(run, token, record->value, block->value_taps, run->head, block->value_heads,
             block->value_dim);
    const float *input = run->inputs + record->history + token * record->row;
    if (H < record->key_rows)
        run->convolved[token * record->row + H] =
            run->convolved[token * record->row + record->key + H] = 0;
    float owed = *factor * decay_of(run->rate, input[record->decay]);
    float key_scale = 1 / sqrtf(key_squares + 1e-6F);
    bool waits = owed >= LEAST_FACTOR;
    *factor = waits ? owed : 1;
    return (dn_delta_factors){
        .decay = waits ? 1 : owed,
        .recall = owed * key_scale,
        .change = key_scale / ((1 + expf(-input[record->strength])) * *factor),
        .answer = *factor / sqrtf((query_squares + 1e-6F) * (float)H),
    };
}

/* Runs the chunk in `inputs`, and leaves the state in `to`. Meanwhile it prefetches the chunk's
 * gates and the next chunk's inputs, given the step's token that this one starts at. */
static void run_chunk(head_run *run, float *to, size_t tokens, size_t first_token)
{
    const job *net = run->net;
    const dn_head_record *record = &net->record;
    size_t key_dim = net->block->key_dim, value_dim = net->block->value_dim;
    dn_delta_factors factors_T[CHUNK_TOKENS];
    float factor = run->state[record->factor];
    for (size_t t = 0; t < tokens; t++)
        factors_T[t] = prepare_token(run, t, &factor);
    const float *now = projected_at(net, first_token);
    const float *next = projected_at(net, dn_min(first_token + tokens, net->work->tokens - 1));
    for (size_t strip = 0; strip < record->strips; strip++) {
        size_t column = strip * DN_DELTA_COLUMNS, at = strip * record->strip;
        size_t of_key = run->key_head * key_dim + column % key_dim;
        size_t of_value = run->head * value_dim + column;
        net->work->compute->kernels.delta_rule(&(dn_delta_run){
            .from = run->state + at,
            .to = to + at,
            .key_dim = record->key_rows,
            .tokens = tokens,
            .factors_T = factors_T,
            .query = run->convolved,
            .key = run->convolved + record->key,
            .value = run->convolved + record->value + column,
            .stride = record->row,
            .next_strip =
                strip + 1 < record->strips ? run->state + at + record->strip : run->next_state,
            .ahead = {next + of_key, next + net->row.key + of_key, next + net->row.value + of_value,
                      now + net->row.gate + of_value},
            .ahead_stride = net->row.size,
        });
    }
    to[record->factor] = factor;
    run->state = to;
    memmove(run->inputs, run->inputs + tokens * record->row, record->history * sizeof(float));
}

static void write_outputs(const head_run *run, dn_range tokens)
{
    const job *net = run->net;
    const dn_kernels *kernels = &net->work->compute->kernels;
    size_t value_dim = net->block->value_dim, column = run->head * value_dim;
    for (size_t t = 0; t < tokens.count; t++) {
        float *out = run->convolved + t * net->record.row + net->record.value;
        float *gate = projected_at(net, tokens.first + t) + net->row.gate + column;
        dn_normalize(net->work, net->block->norm, out, out, value_dim);
        kernels->activate(gate, out, value_dim, (dn_activation){DN_SILU});
        dn_operand_write(kernels, &net->output, tokens.first + t, column, gate, value_dim);
    }
}

static void run_tokens(head_run *run, float *to, size_t first, size_t end)
{
    for (; first < end; first += CHUNK_TOKENS) {
        dn_range chunk = {first, dn_min(CHUNK_TOKENS, end - first)};
        gather_inputs(run, run->inputs + run->net->record.history, chunk);
        run_chunk(run, to, chunk.count, first);
        write_outputs(run, chunk);
    }
}

/* Takes up the source and replays its tail, into `to`. */
static void start(head_run *run, const dn_recurrence *recurrence, float *to)
{
    const dn_head_record *record = &run->net->record;
    if (recurrence->source == DN_ZERO_SLOT) {
        run->state = run->next_state = memset(to, 0, record->state * sizeof *to);
        memset(run->inputs, 0, record->history * sizeof *to);
        return;
    }
    run->state = record_in(run, recurrence->source);
    run->next_state = run->state + record->size;
    const float *history = run->state + record->state, *tail = history + record->history;
    memcpy(run->inputs, history, record->history * sizeof *to);
    for (size_t done = 0; done < recurrence->replayed; done += CHUNK_TOKENS) {
        size_t tokens = dn_min(CHUNK_TOKENS, recurrence->replayed - done);
        memcpy(run->inputs + record->history, tail + done * record->row,
               tokens * record->row * sizeof *to);
        run_chunk(run, to, tokens, 0);
    }
}

static void save(head_run *run, float *saved)
{
    const dn_head_record *record = &run->net->record;
    if (run->state != saved)
        run->state = memcpy(saved, run->state, record->state * sizeof *saved);
    memcpy(saved + record->state, run->inputs, record->history * sizeof *saved);
}

/* The state is advanced in the slot of the next save, so that saving copies nothing. */
static void run_span(head_run *run, const dn_span *span)
{
    const dn_recurrence *recurrence = &span->recurrence;
    const dn_head_record *record = &run->net->record;
    float *saved = recurrence->save_count ? record_in(run, recurrence->saves[0].slot) : NULL;
    start(run, recurrence, saved ? saved : run->unsaved);
    size_t next = span->first_token, end = next + span->tokens;
    for (size_t i = 0; i < recurrence->save_count; i++) {
        size_t stop = (size_t)span->first_token + recurrence->saves[i].after;
        saved = record_in(run, recurrence->saves[i].slot);
        run_tokens(run, saved, next, stop);
        save(run, saved);
        next = stop;
    }
    run_tokens(run, run->unsaved, next, end);
    if (!saved || !recurrence->keeps_tail)
        return;
    assert(end - next <= run->net->work->limits.tail);
    gather_inputs(run, saved + record->state + record->history, (dn_range){next, end - next});
}

/* An item is one value head of one span. Heads are the outer index, so that threads get equal
 * shares of a long span. */
static void run_heads(void *context, size_t thread, size_t begin, size_t end)
{
    const job *net = context;
    const dn_delta_block *block = net->block;
    const dn_step *step = net->work->step;
    const float *log_rate_N = dn_packed_vector(net->work->packed, block->log_rate_N);
    head_run run = {net, .unsaved = net->scratch->threads + thread * net->scratch->thread_floats};
    run.inputs = run.unsaved + net->record.state;
    run.convolved = run.inputs + net->record.history + CHUNK_TOKENS * net->record.row;
    for (size_t item = begin; item < end; item++) {
        run.head = item / step->span_count;
        run.key_head = run.head / (block->value_heads / block->key_heads);
        run.rate = expf(log_rate_N[run.head]);
        run_span(&run, &step->spans[item % step->span_count]);
    }
}

static void project(const job *net, dn_operand input)
{
    const dn_workspace *work = net->work;
    const dn_delta_block *block = net->block;
    projected_row row = net->row;
    dn_product products[] = {
        dn_linear_to_rows(work, block->query, input, work->projected, row.size),
        dn_linear_to_rows(work, block->key, input, work->projected + row.key, row.size),
        dn_linear_to_rows(work, block->value, input, work->projected + row.value, row.size),
        dn_linear_to_rows(work, block->gate, input, work->projected + row.gate, row.size),
        dn_linear_to_rows(work, block->decay, input, work->projected + row.decay, row.size),
        dn_linear_to_rows(work, block->strength, input, work->projected + row.strength, row.size),
    };
    dn_multiply_all(&work->multiplier, products, DN_COUNT(products));
}

dn_operand dn_delta_net_run(const dn_workspace *work, const dn_delta_scratch *scratch,
                            const dn_delta_block *block, size_t layer, dn_operand input)
{
    size_t N = block->value_heads, spans = work->step->span_count;
    job net = {work,
               scratch,
               block,
               scratch->layer_offsets[layer],
               dn_head_record_for(block, work->limits.tail),
               projected_row_for(block),
               dn_workspace_operand(work, work->hidden, work->tokens, N * block->value_dim)};
    project(&net, input);
    dn_lap(work->compute->profile, DN_OP_QKV);
    dn_pool_for(work->compute->pool, N * spans, 1, run_heads, &net);
    dn_count_work(work->compute->profile, spans * N * net.record.state * sizeof(float),
                  3 * work->tokens * N * net.record.state);
    dn_lap(work->compute->profile, DN_OP_RECURRENCE);
    return net.output;
}
