/* Dunlin: runs Hugging Face language models.
 *
 * Options are JSON objects with vLLM's names, so that they can grow without breaking programs;
 * NULL means all defaults. docs/library.md lists the keys; any other is refused. Structs that the
 * library hands out may gain fields at the end, and enums may gain values. Functions may be called
 * from any thread, except that one request is read by one thread at a time. Nothing here exits,
 * aborts or prints, or depends on the caller's floating-point state. The child of a fork must open
 * its own models. */
#ifndef DUNLIN_H
#define DUNLIN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    DUNLIN_OK = 0,
    DUNLIN_ERROR_INVALID,     /* a bad option, request or file */
    DUNLIN_ERROR_UNSUPPORTED, /* well formed, but not something that Dunlin runs */
    DUNLIN_ERROR_NOT_FOUND,
    DUNLIN_ERROR_IO,
    DUNLIN_ERROR_NETWORK,
    DUNLIN_ERROR_MEMORY,
    DUNLIN_ERROR_NUMERIC, /* the model's logits were not numbers */
    DUNLIN_ERROR_STOPPED, /* by the progress handler */
    DUNLIN_ERROR_DEVICE   /* an accelerator, or its driver, has failed */
} dunlin_status;

/* Filled on failure. Every function also accepts NULL in its place. */
typedef struct {
    dunlin_status status;
    char field[64];     /* the option or request field at fault, or empty */
    char message[1024]; /* the cause and, where there is one, the remedy */
} dunlin_error;

const char *dunlin_version(void);

/* Releases any text or array that a function below returns through a non-const pointer. */
void dunlin_free(void *memory);

/* Logs and progress. Handlers are process-wide: set them before opening a model. They may be
 * called from any thread, one call at a time, and must not call the library. */

typedef enum { DUNLIN_LOG_DEBUG, DUNLIN_LOG_INFO, DUNLIN_LOG_WARNING } dunlin_log_level;
typedef void dunlin_log_handler(void *user, dunlin_log_level level, const char *message);
/* Reports bytes of a download, or programs of the task DUNLIN_TASK_COMPILING, on the thread that
 * asked for it. A task ends with done == total. Before that, returning false stops it; a later call
 * resumes. */
#define DUNLIN_TASK_COMPILING "Compiling for the device"
typedef bool dunlin_progress_handler(void *user, const char *task, uint64_t done, uint64_t total);

void dunlin_set_log_handler(dunlin_log_handler *handler, dunlin_log_level least, void *user);
void dunlin_set_progress_handler(dunlin_progress_handler *handler, void *user);

/* Several ranks, under mpirun or srun. Every process calls dunlin_join first. Rank 0 *leads: it
 * opens a model with parallel sizes among its options, and calls dunlin_leave after closing it. On
 * the other ranks dunlin_join does their share of the work, and returns when rank 0 leaves. MPI
 * cannot go on without a rank, so when one dies or hangs, it ends all the job's processes. */

dunlin_status dunlin_join(bool *leads, dunlin_error *error);
void dunlin_leave(void);

/* Models. `name` is a folder or a hub id. */

typedef struct dunlin_model dunlin_model;

/* Downloads what running the model needs, and gives the folder that holds it. A model that cannot
 * run is refused before its weights are downloaded. */
dunlin_status dunlin_pull(const char *name, const char *options_json, char **folder,
                          dunlin_error *error);
/* Describes a model, and says whether it can run, without its weights. */
dunlin_status dunlin_inspect(const char *name, const char *options_json, char **report_json,
                             dunlin_error *error);
dunlin_status dunlin_open(const char *name, const char *options_json, dunlin_model **model,
                          dunlin_error *error);
/* Stops all work and releases the model, with any requests that were not yet released. */
void dunlin_close(dunlin_model *model);

/* The report of dunlin_inspect for an open model. Valid until the model is closed. */
const char *dunlin_describe(const dunlin_model *model);
/* Fails with the cause once the device has failed in a step. All unfinished and later requests then
 * fail likewise, and the model must be closed and opened again. */
dunlin_status dunlin_health(dunlin_model *model, dunlin_error *error);

/* Runs built-in random models on the options' `device` and on the CPU, and compares them. Wrong
 * results are no error: the report, which docs/devices.md describes, says whether it "passed". */
dunlin_status dunlin_check(const char *options_json, char **report_json, dunlin_error *error);

enum { DUNLIN_MAX_DRAFT = 32 }; /* tokens that speculation guesses for a choice in one step */

typedef struct {
    uint64_t running, waiting; /* choices of unfinished requests */
    uint64_t kv_pages, kv_pages_in_use, kv_pages_cached;
    uint64_t prefix_cache_queries, prefix_cache_hits; /* tokens */
    uint64_t preemptions, steps;
    uint64_t drafts, draft_tokens, accepted_tokens; /* that the model checked */
    uint64_t accepted_at[DUNLIN_MAX_DRAFT];         /* by place in the draft */
} dunlin_stats;

/* `size` is sizeof *stats as the caller was compiled. */
void dunlin_get_stats(dunlin_model *model, dunlin_stats *stats, size_t size);

/* Empties the prefix cache, between two steps. While requests run it does nothing, unless
 * `reset_running_requests`: they then compute their tokens again, and their outputs stay the same.
 */
dunlin_status dunlin_reset_prefix_cache(dunlin_model *model, bool reset_running_requests,
                                        bool *was_reset, dunlin_error *error);

/* Measures this machine's limits with the model's threads and kernels, between two steps:
 * bytes read from memory per second, and floating-point operations per second. */
dunlin_status dunlin_measure_machine(dunlin_model *model, double *bytes_per_s, double *flops_per_s,
                                     dunlin_error *error);

/* Where the steps' time has gone since the last call, as JSON: for each operation its
 * "nanoseconds", the "bytes" that it read and its "flops". With several ranks, rank 0's. */
dunlin_status dunlin_take_profile(dunlin_model *model, char **profile_json, dunlin_error *error);

/* LoRA adapters, for a model opened with "enable_lora". A request chooses one by the sampling
 * option "lora_name", and keeps the weights that it began with. */

/* `path` is a PEFT folder or a hub id. With the option "load_inplace" it may replace an adapter of
 * that name. After a failure the model is as it was. */
dunlin_status dunlin_load_adapter(dunlin_model *model, const char *name, const char *path,
                                  const char *options_json, dunlin_error *error);
dunlin_status dunlin_unload_adapter(dunlin_model *model, const char *name, dunlin_error *error);
/* A JSON list of objects with "name", "path" and "base_model_name", in order of loading. */
dunlin_status dunlin_list_adapters(dunlin_model *model, char **list_json, dunlin_error *error);

/* Training loops (docs/training.md). These calls take turns. Requests that are submitted while one
 * is under way, or while the model sleeps, wait and then run. The option "mode" says what becomes
 * of earlier ones: "abort" cancels them, "wait" lets them end, and "keep" has them go on later. */

/* "level" 0 only stops the steps, 1 also frees the KV cache and an accelerator's memory, and 2 the
 * weights wherever they are. Levels 1, the default, and 2 need "enable_sleep_mode". */
dunlin_status dunlin_sleep(dunlin_model *model, const char *options_json, dunlin_error *error);
/* With "tags" it sleeps on until both "weights" and "kv_cache" have been named. After a failure it
 * still sleeps. */
dunlin_status dunlin_wake_up(dunlin_model *model, const char *options_json, dunlin_error *error);
bool dunlin_is_sleeping(const dunlin_model *model);
/* Takes the weights of another checkpoint of the same model, and forgets all cached prefixes.
 * `name` is a folder or a hub id; with NULL the last one is read again. If they are refused, the
 * old weights go on serving. A sleeping model loads them when it wakes. */
dunlin_status dunlin_reload_weights(dunlin_model *model, const char *name, const char *options_json,
                                    dunlin_error *error);

/* Text. Returned text is UTF-8 with a final NUL that `length` does not count. */

dunlin_status dunlin_tokenize(const dunlin_model *model, const char *text, size_t length,
                              bool add_special_tokens, int32_t **tokens, size_t *count,
                              dunlin_error *error);
dunlin_status dunlin_detokenize(const dunlin_model *model, const int32_t *tokens, size_t count,
                                bool skip_special_tokens, char **text, size_t *length,
                                dunlin_error *error);
/* The bytes that a token adds in mid-text, perhaps part of a character. Empty for an unknown id. */
const char *dunlin_token_bytes(const dunlin_model *model, int32_t token, size_t *length);
/* The special tokens, sizes and chat templates, as docs/library.md describes them. `with_tokens`
 * adds every token's name. */
dunlin_status dunlin_describe_tokenizer(const dunlin_model *model, bool with_tokens,
                                        char **report_json, dunlin_error *error);

/* Reads only a model's tokenizer and chat template. The handle serves the functions that take a
 * const model, but dunlin_describe gives NULL for it. */
dunlin_status dunlin_open_tokenizer(const char *name, const char *options_json,
                                    const dunlin_model **tokenizer, dunlin_error *error);
void dunlin_close_tokenizer(const dunlin_model *tokenizer);

/* Chats: {"messages": [...], ...}. All that a chat says reaches its prompt, or the chat is refused.
 * A special token that a user or a tool spells stays text. */

typedef struct {
    size_t start, end; /* `end` is one past the last */
} dunlin_span;

typedef struct {
    const int32_t *tokens; /* for dunlin_submit */
    size_t token_count;
    const char *text;
    size_t text_length;
    /* For each message, the tokens that hold its text, reasoning and calls, without what the
     * template writes around them. An empty message has an empty span. */
    const dunlin_span *messages;
    size_t message_count;
} dunlin_prompt;

/* One dunlin_free releases *prompt and all that it points to. */
dunlin_status dunlin_encode_chat(const dunlin_model *model, const char *chat_json,
                                 dunlin_prompt **prompt, dunlin_error *error);
/* Only the prompt's text, to show. dunlin_tokenize would read the special tokens that messages
 * spell in it. */
dunlin_status dunlin_render_chat(const dunlin_model *model, const char *chat_json, char **text,
                                 size_t *length, dunlin_error *error);

/* Requests. All unfinished requests of a model run in one batch. */

typedef struct dunlin_request dunlin_request;

typedef enum {
    DUNLIN_UNFINISHED = 0,
    DUNLIN_FINISH_STOP,   /* an end token, a stop token or a stop string */
    DUNLIN_FINISH_LENGTH, /* max_tokens, or the end of the context */
    DUNLIN_FINISH_CANCELLED
} dunlin_finish;

typedef struct {
    int32_t token;
    float logprob;
} dunlin_logprob;

/* One token of one choice or, under "prompt_logprobs", of the prompt. Prompt outputs come first,
 * once for all choices, from position 1 on. Each choice ends with one output that has `finish`. */
typedef struct {
    size_t choice;
    bool is_prompt;
    size_t position; /* counted from the start of the prompt */
    int32_t token;   /* -1 when a choice ends without a token: cancelled, or max_tokens 0 */

    /* Whole characters to append to the choice's text. Part of a character, or of what may become
     * a stop string, is held back for a later output. */
    const char *text;
    size_t text_length;

    /* Set only when log-probabilities were asked for. `top` is likeliest first, or has the
     * "logprob_token_ids" in their order. */
    float logprob;
    size_t rank; /* 1 is the likeliest */
    const dunlin_logprob *top;
    size_t top_count;

    dunlin_finish finish;
    const char *stop_string; /* the stop string that matched, or NULL */
    size_t stop_string_length;
    int32_t stop_token; /* the id from "stop_token_ids" that matched, or -1 */

    size_t cached_tokens; /* prompt tokens that the request took from the prefix cache */
    double queued_s;      /* from submission until the request first ran */
    double elapsed_s;     /* from submission until this output */

    /* Of dunlin_submit_pooling: one row of `value_width`, or one for each token. */
    const float *values;
    size_t value_count, value_width;
} dunlin_output;

/* With NULL for `request`, these three only check what they are given, and run nothing. */
dunlin_status dunlin_submit(dunlin_model *model, const int32_t *prompt, size_t count,
                            const char *sampling_json, dunlin_request **request,
                            dunlin_error *error);
/* As dunlin_submit, with `count` rows of `width` floats in place of the tokens' embeddings. */
dunlin_status dunlin_submit_embeddings(dunlin_model *model, const float *embeddings, size_t count,
                                       size_t width, const char *sampling_json,
                                       dunlin_request **request, dunlin_error *error);
/* Encodes a chat and asks for its reply. Unlike dunlin_submit of its tokens, this leaves a thought
 * free and constrains what follows it, enforces the chat's tool_choice and strict tools, and keeps
 * the markers of thoughts and calls in the text. */
dunlin_status dunlin_submit_chat(dunlin_model *model, const char *chat_json,
                                 const char *sampling_json, dunlin_request **request,
                                 dunlin_error *error);
/* The prompt as it runs, after any truncation; of embeddings only the count. The request owns it.
 */
const int32_t *dunlin_request_prompt(const dunlin_request *request, size_t *count);

/* For a model that embeds or classifies instead of generating (docs/embeddings.md). An input is a
 * text, perhaps with the second of a pair, or token ids, or a chat. The others are NULL. */
typedef struct {
    const char *text;
    size_t text_length;
    const char *pair;
    size_t pair_length;
    const int32_t *tokens;
    size_t token_count;
    const char *chat_json;
} dunlin_input;

/* dunlin_tokenize for a `text` and any `pair`. Unless `max_tokens` is 0, the longer text loses
 * tokens until that many are left. Those from *second_start on have type 1. */
dunlin_status dunlin_tokenize_pair(const dunlin_model *model, const dunlin_input *input,
                                   bool add_special_tokens, size_t max_tokens, bool cut_left,
                                   int32_t **tokens, size_t *count, size_t *second_start,
                                   dunlin_error *error);

/* If any input is refused, none runs. Each has one output, in any order, with its index as
 * `choice`, its length as `position`, and unless it was cancelled `values`. `request` may be NULL,
 * to check. */
dunlin_status dunlin_submit_pooling(dunlin_model *model, const dunlin_input *inputs, size_t count,
                                    const char *options_json, dunlin_request **request,
                                    dunlin_error *error);
/* An input's tokens as they run. The request owns them. */
const int32_t *dunlin_request_input(const dunlin_request *request, size_t index, size_t *count);

/* Takes the next output, waiting up to `timeout_ms` (negative: without limit). *output is NULL
 * when the time ran out or the request is done; otherwise it is valid until the next call. A
 * request that failed returns its error after its last output. A request whose outputs are not
 * taken pauses, and holds up no other. */
dunlin_status dunlin_next(dunlin_request *request, int timeout_ms, const dunlin_output **output,
                          dunlin_error *error);
/* True once every output, and any error, has been taken and no more will come. */
bool dunlin_done(dunlin_request *request);
/* A descriptor for poll() that is readable while dunlin_next would not wait, or -1 if the process
 * has none left. The request owns it. */
int dunlin_request_fd(dunlin_request *request);
/* Ends the request's unfinished choices within a step. */
void dunlin_cancel(dunlin_request *request);
/* Cancels the request if need be, and frees it. */
void dunlin_release(dunlin_request *request);

/* Replies. A parser splits one choice's text into reasoning, content and tool calls as it arrives.
 * The result does not depend on how the text is cut. One thread at a time may use a parser. */

typedef struct dunlin_parser dunlin_parser;

typedef struct {
    const char *name;
    const char *arguments; /* a JSON object */
    const char *id;        /* the model's own, or NULL */
} dunlin_tool_call;

/* What some more text adds to a reply, in this order. A call comes only once it is whole. */
typedef struct {
    const char *reasoning, *content;
    size_t reasoning_length, content_length;
    const dunlin_tool_call *calls;
    size_t call_count;
    bool is_reasoning; /* the text lay in a thought, so its token counts as reasoning */
} dunlin_piece;

/* The parser looks for what the request's chat and template call for; without a chat, all is
 * content. Once the request is released, the parser may only be freed. */
dunlin_status dunlin_parser_new(const dunlin_request *request, dunlin_parser **parser,
                                dunlin_error *error);
/* Takes an output's `text` and `finish`. What may yet become a marker or a call is held back until
 * more text, or the finish, decides it. *piece is valid until the next call. */
dunlin_status dunlin_parse(dunlin_parser *parser, const char *text, size_t length,
                           dunlin_finish finish, const dunlin_piece **piece, dunlin_error *error);
void dunlin_parser_free(dunlin_parser *parser);

#ifdef __cplusplus
}
#endif

#endif
