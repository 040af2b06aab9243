/* Every flag of every subcommand. Names and meanings are vLLM's wherever it has the concept.
 * Those for sampling come from the library's table, and those of vLLM that Dunlin does not honour
 * from the tables of verdicts. */
#include "cli/flags/flags.h"

#include "cli/flags/vllm_server.h"
#include "engine/options/table.h"

#include <stdio.h>

enum {
    SERVERS = DN_FOR_SERVERS,
    WRITERS = SERVERS | DN_FOR_RUN,
    LOADERS = WRITERS | DN_FOR_BENCH | DN_FOR_EVAL | DN_FOR_INSPECT | DN_FOR_PACK,
    ADAPTERS = SERVERS | DN_FOR_BENCH | DN_FOR_INSPECT,
    SPREADERS = DN_FOR_RANKS | DN_FOR_INSPECT,
    ALL = LOADERS | DN_FOR_PULL
};

/* The columns that every row has; the others follow by name. */
#define FLAG(name_, placeholder_, type_, commands_, target_, help_)                                \
    .name = (name_), .placeholder = (placeholder_), .type = DN_FLAG_##type_,                       \
    .commands = (commands_), .target = (target_), .help = (help_)
#define COMMAND(name, placeholder, type, commands, help)                                           \
    FLAG(name, placeholder, type, commands, DN_TO_COMMAND, help)
#define MODEL(name, placeholder, type, commands, help)                                             \
    FLAG(name, placeholder, type, commands, DN_TO_MODEL, help)
#define RANGE(least_, most_) .least = (least_), .most = (most_)
#define FROM(least_) RANGE(least_, INT32_MAX)

// clang-format off
static const dn_flag OWN_FLAGS[] = {
    {COMMAND("system", "TEXT", TEXT, DN_FOR_RUN, "System message")},
    {COMMAND("image", "FILE", TEXT, DN_FOR_RUN, "A PNG, JPEG or WebP image for the first message"), .arity = DN_REPEATED},
    {COMMAND("json-schema", "FILE", TEXT, DN_FOR_RUN, "Answer in JSON that is valid under this schema")},
    {COMMAND("adapter", "PATH", TEXT, DN_FOR_RUN, "Answer with this LoRA adapter: a folder or a hub id")},
    {COMMAND("raw", NULL, BOOL, DN_FOR_RUN, "Continue the prompt as it is, without the chat template")},

    {COMMAND("input-len", "N", SIZE, DN_FOR_BENCH, "Tokens to prefill per sequence; 0 skips prefill (512)"), FROM(0)},
    {COMMAND("output-len", "N", SIZE, DN_FOR_BENCH, "Tokens to decode per sequence; 0 skips decode (128)"), FROM(0)},
    {COMMAND("batch-size", "N", INTEGER, DN_FOR_BENCH, "Sequences at once (1)"), RANGE(1, 4096)},
    {COMMAND("depth", "N", SIZE, DN_FOR_BENCH, "Tokens of context before each measurement (0)"), FROM(0)},
    {COMMAND("prompts", "FILE", TEXT, DN_FOR_BENCH, "Time the answers to these chats, in JSON Lines")},
    {COMMAND("num-prompts", "N", INTEGER, DN_FOR_BENCH, "Use only the first N of them (all)"), FROM(1)},
    {COMMAND("repetitions", "N", INTEGER, DN_FOR_BENCH, "Measurements to take the median of (3)"), RANGE(1, 1000)},
    {COMMAND("profile", NULL, BOOL, DN_FOR_BENCH, "Show where the time goes, by operation")},

    {COMMAND("text", "FILE", TEXT, DN_FOR_EVAL, "The text to score"), .required = true},
    {COMMAND("against", "MODEL", TEXT, DN_FOR_EVAL, "The reference, or a file from --save (MODEL itself)")},
    {COMMAND("save", "FILE", TEXT, DN_FOR_EVAL, "Keep the reference's run in this new file")},
    {COMMAND("context", "N", SIZE, DN_FOR_EVAL, "Tokens in a window (512)"), FROM(2)},
    {COMMAND("min-context", "N", SIZE, DN_FOR_EVAL, "Tokens at a window's start that are not scored (1)"), FROM(1)},
    {COMMAND("max-windows", "N", INTEGER, DN_FOR_EVAL, "Score only the first N windows (all)"), FROM(1)},
    {COMMAND("all", NULL, BOOL, DN_FOR_CACHE, "Prune also what is still of use")},
    {COMMAND("json", NULL, BOOL, DN_FOR_INSPECT | DN_FOR_BENCH | DN_FOR_EVAL | DN_WITHOUT_MODEL, "Print one JSON object")},

    {COMMAND("host", "HOST", TEXT, DN_FOR_SERVE, "Address to listen on (127.0.0.1)")},
    {COMMAND("port", "PORT", INTEGER, DN_FOR_SERVE, "Port to listen on (8000)"), RANGE(0, 65535)},
    {COMMAND("uds", "FILE", TEXT, DN_FOR_SERVE, "Listen on this Unix socket, in place of a host and port")},
    {COMMAND("root-path", "PREFIX", TEXT, DN_FOR_SERVE, "Also answer under this path, as behind a proxy")},
    {COMMAND("ssl-certfile", "FILE", TEXT, DN_FOR_SERVE, "Serve HTTPS with this chain of certificates, in PEM")},
    {COMMAND("ssl-keyfile", "FILE", TEXT, DN_FOR_SERVE, "Its private key (in the same file)")},
    {COMMAND("ssl-ca-certs", "FILE", TEXT, DN_FOR_SERVE, "Authorities that may sign clients' certificates")},
    {COMMAND("ssl-cert-reqs", "N", INTEGER, DN_FOR_SERVE, "Clients' certificates: 0 unasked, 1 optional, 2 required (0)"), RANGE(0, 2)},
    {COMMAND("api-key", "KEY", TEXT, DN_FOR_SERVE, "Keys that clients may present (VLLM_API_KEY)"), .arity = DN_LIST, .secret = true},
    {COMMAND("allowed-origins", "ORIGIN", TEXT, DN_FOR_SERVE, "Origins whose web pages may call the server (none)"), .arity = DN_LIST},
    {COMMAND("allow-credentials", NULL, BOOL, DN_FOR_SERVE, "Let those pages send cookies and certificates")},
    {COMMAND("max-num-queued-reqs", "N", INTEGER, DN_FOR_SERVE, "Unfinished choices at which requests get a 429 (4096)"), FROM(1)},
    {COMMAND("idle-timeout", "SECONDS", INTEGER, DN_FOR_SERVE, "Drop a client that neither sends nor reads (300)"), FROM(1)},
    {COMMAND("shutdown-timeout", "SECONDS", INTEGER, DN_FOR_SERVE, "Time for running requests after SIGTERM (30)"), FROM(0)},
    {COMMAND("enable-force-include-usage", NULL, BOOL, DN_FOR_SERVE, "Put usage in every event of every stream")},
    {COMMAND("allow-runtime-lora-updating", NULL, BOOL, DN_FOR_SERVE, "Let clients load adapters (VLLM_ALLOW_RUNTIME_LORA_UPDATING)")},
    {COMMAND("log-level", "LEVEL", TEXT, DN_FOR_SERVE, "DEBUG, INFO, WARNING, ERROR or CRITICAL (VLLM_LOGGING_LEVEL)"), .choices = "DEBUG|INFO|WARNING|ERROR|CRITICAL|NOTSET"},
    {COMMAND("logging-config", "JSON", JSON, DN_FOR_SERVE, "The log's formatter, text or json, and its log_level")},
    {COMMAND("uvicorn-log-level", "LEVEL", TEXT, DN_FOR_SERVE, "The least level of requests' lines, such as warning"), .choices = "trace|debug|info|warning|error|critical"},
    {COMMAND("disable-uvicorn-access-log", NULL, BOOL, DN_FOR_SERVE, "Log a request only if the server fails it")},
    {COMMAND("disable-access-log-for-endpoints", "PATHS", TEXT, DN_FOR_SERVE, "The same for some paths, as in /health,/metrics")},
    {COMMAND("enable-request-id-headers", NULL, BOOL, DN_FOR_SERVE, "Send X-Request-Id with every reply (on)")},
    {COMMAND("enable-tokenizer-info-endpoint", NULL, BOOL, DN_FOR_SERVE, "Show the tokenizer's settings at /tokenizer_info")},
    {COMMAND("server-dev-mode", NULL, BOOL, DN_FOR_SERVE, "Let the first key control the engine (VLLM_SERVER_DEV_MODE)")},
    {COMMAND("input-file", "FILE", TEXT, DN_FOR_RUN_BATCH, "Requests, in OpenAI's batch format"), .short_name = "i", .required = true},
    {COMMAND("output-file", "FILE", TEXT, DN_FOR_RUN_BATCH, "Results; a rerun continues this file"), .short_name = "o", .required = true},
    {COMMAND("config", "FILE", TEXT, SERVERS, "Flags in YAML, which the command line overrides")},
    {COMMAND("served-model-name", "NAME", TEXT, SERVERS, "Names to answer to; the first is reported (MODEL)"), .arity = DN_LIST},
    {COMMAND("allowed-media-domains", "HOST", TEXT, SERVERS, "Hosts that images may be fetched from (none)"), .arity = DN_LIST},
    {COMMAND("allowed-local-media-path", "FOLDER", TEXT, SERVERS, "Folder that file: URLs may read images from (none)")},
    {COMMAND("trust-request-chat-template", NULL, BOOL, SERVERS, "Let a request bring its own chat template")},
    {COMMAND("trust-request-mm-kwargs", NULL, BOOL, SERVERS, "Let a request bring its own mm_processor_kwargs")},
    {COMMAND("enable-prompt-embeds", NULL, BOOL, SERVERS, "Accept prompt_embeds in completion requests")},
    {COMMAND("return-tokens-as-token-ids", NULL, BOOL, SERVERS, "Name tokens in logprobs as token_id:N")},
    {COMMAND("default-chat-template-kwargs", "JSON", JSON, WRITERS, "Variables for the chat template")},

    {COMMAND("model", "MODEL", TEXT, ALL, "Another way to give MODEL")},
    {COMMAND("verbose", NULL, BOOL, ALL | DN_FOR_CHECK, "Log details, such as each tensor as it loads"), .short_name = "v"},
    {COMMAND("help", NULL, BOOL, ALL | DN_WITHOUT_MODEL, "Show this help"), .short_name = "h"},

    {MODEL("device", "NAME", TEXT, LOADERS | DN_FOR_CHECK, "auto, cpu, cuda, tpu or pjrt (auto: the best one here)"), .choices = "auto|cpu|cuda|tpu|pjrt|cuda:0"},
    {MODEL("pjrt-plugin", "FILE", TEXT, LOADERS | DN_FOR_CHECK, "The plug-in for pjrt or tpu (where its wheel put it)")},
    {MODEL("only", "TEXT", TEXT, DN_FOR_CHECK, "Run only the cases with this in their names (all)")},
    {MODEL("revision", "REV", TEXT, ALL, "Branch, tag or commit on the hub (main)")},
    {MODEL("download-dir", "DIR", TEXT, ALL, "Cache folder (the Hugging Face cache)")},
    {MODEL("hf-token", "TOKEN", TEXT, ALL, "Access token for gated models (HF_TOKEN)"), .secret = true, .optional = true},
    {MODEL("tokenizer", "MODEL", TEXT, ALL, "Take the tokenizer and chat template from here")},
    {MODEL("tokenizer-revision", "REV", TEXT, ALL, "Their branch, tag or commit (--revision; main with --tokenizer)")},
    {MODEL("chat-template", "TEMPLATE", TEMPLATE, WRITERS, "A Jinja file, or the template's text")},
    {MODEL("tokenizer-mode", "MODE", TEXT, LOADERS, "auto, or deepseek_v32 for that model's built-in chat template"), .choices = "auto|deepseek_v32|hf|slow|mistral"},
    {MODEL("chat-template-content-format", "FORM", TEXT, LOADERS, "It takes content as a string, or as openai's parts (auto)"), .choices = "auto|string|openai"},
    {MODEL("tool-call-parser", "NAME", TEXT, SERVERS, "Format of tool calls (from the chat template)"), .choices = "hermes|qwen3_coder|qwen3_xml|llama3_json|llama4_json|mistral|deepseek_v3|deepseek_v31|deepseek_v32|kimi_k2|glm45|glm47|minimax_m2|gemma4|granite|granite4|pythonic|llama4_pythonic|phi4_mini_json|openai"},
    {MODEL("reasoning-parser", "NAME", TEXT, WRITERS, "Format of reasoning (from the chat template)"), .choices = "qwen3|deepseek_r1|deepseek_v3|glm45|glm47|kimi_k2|minimax_m2|mistral|gemma4|openai_gptoss|none"},
    {MODEL("structured-outputs-config", "JSON", JSON, LOADERS, "vLLM's object, which may name a reasoning_parser")},
    {MODEL("hf-overrides", "JSON", JSON, LOADERS, "Object merged over config.json")},
    {MODEL("runner", "KIND", TEXT, LOADERS | DN_FOR_PULL, "auto, generate, or pooling to embed (as the checkpoint says)"), .choices = "auto|generate|pooling"},
    {MODEL("convert", "TASK", TEXT, LOADERS | DN_FOR_PULL, "Pool for this: auto, none, embed or classify"), .choices = "auto|none|embed|classify"},
    {MODEL("pooler-config", "JSON", JSON, LOADERS, "Changes to the checkpoint's pooling, such as pooling_type")},
    {MODEL("load-format", "FORMAT", TEXT, LOADERS, "auto, safetensors, gguf, or dummy for random weights"), .choices = "auto|safetensors|gguf|dummy|hf|pt|mistral|fastsafetensors|instanttensor|runai_streamer"},
    {MODEL("dtype", "TYPE", TEXT, LOADERS, "Of activations and KV: auto, bfloat16 or float32"), .choices = "auto|bfloat16|float32|float|float16|half"},
    {MODEL("quantization", "METHOD", TEXT, LOADERS, "Quantise floats at load: fp8, int8 or int4"), .short_name = "q"},
    {MODEL("activation-quant", "MODE", TEXT, LOADERS, "Round activations: auto, checkpoint or none"), .choices = "auto|checkpoint|none"},
    {MODEL("dequantize", NULL, BOOL, LOADERS, "Expand quantised weights to floats at load")},
    {MODEL("compact-bf16", NULL, BOOL, LOADERS, "Hold BF16 weights in 12 bits, without loss (on)")},
    {MODEL("weight-cache", NULL, BOOL, LOADERS & ~DN_FOR_PACK, "Keep the packed weights on disk (use them if they are there)")},
    {MODEL("kv-cache-dtype", "TYPE", TEXT, LOADERS, "auto (as --dtype), fp8, fp8_e4m3 or int8"), .choices = "auto|fp8|fp8_e4m3|int8|int8_per_token_head|bfloat16"},
    {MODEL("mla", "FORM", TEXT, LOADERS, "Latent attention: absorbed or expanded (absorbed)"), .choices = "absorbed|expanded"},
    {MODEL("speculative-config", "JSON", JSON, ALL & ~DN_FOR_EVAL, "How to guess tokens ahead, or off (ngram; off for bench)"), .short_name = "sc", .choices = "off"},
    {MODEL("enable-lora", NULL, BOOL, ADAPTERS, "Make room for LoRA adapters (on with --lora-modules)")},
    {MODEL("lora-modules", "NAME=PATH", TEXT, ADAPTERS, "Adapters to load: PEFT folders or hub ids"), .arity = DN_LIST},
    {MODEL("max-loras", "N", INTEGER, ADAPTERS, "Adapters in one step; others wait their turn (8)"), RANGE(1, 256)},
    {MODEL("max-lora-rank", "N", INTEGER, ADAPTERS | DN_FOR_RUN, "Greatest rank of an adapter (64; 512 for run)"), RANGE(1, 512)},
    {MODEL("max-cpu-loras", "N", INTEGER, ADAPTERS, "Adapters kept in memory; others are read again (32)"), FROM(1)},
    {MODEL("spec-method", "NAME", TEXT, WRITERS, "Short for --speculative-config.method")},
    {MODEL("spec-model", "MODEL", TEXT, WRITERS, "Short for --speculative-config.model")},
    {MODEL("spec-tokens", "N", INTEGER, WRITERS, "Short for --speculative-config.num_speculative_tokens"), FROM(1)},
    {MODEL("threads", "N", INTEGER, LOADERS, "Threads of each rank (its share of the physical cores)"), RANGE(1, 1024)},
    {MODEL("tensor-parallel-size", "N", INTEGER, SPREADERS, "Ranks that each hold a slice of every matrix (1)"), .short_name = "tp", RANGE(1, 1024)},
    {MODEL("pipeline-parallel-size", "N", INTEGER, SPREADERS, "Stages that each hold a range of layers (1)"), .short_name = "pp", RANGE(1, 1024)},
    {MODEL("data-parallel-size", "N", INTEGER, SPREADERS, "Replicas with their own sequences (1)"), .short_name = "dp", RANGE(1, 1024)},
    {MODEL("enable-expert-parallel", NULL, BOOL, SPREADERS, "Give ranks whole experts, not slices"), .short_name = "ep"},
    {MODEL("enable-sequence-parallel", NULL, BOOL, SPREADERS, "Share out the tokens between the products")},
    {MODEL("rank-timeout", "SECONDS", INTEGER, SPREADERS, "End the job when a rank is silent this long (300)"), FROM(1)},
    {MODEL("language-model-only", NULL, BOOL, LOADERS, "Leave out a model's tower, and take no images")},
    {MODEL("mm-processor-kwargs", "JSON", JSON, LOADERS, "Settings of the image processor, as {\"max_pixels\": 1003520}")},
    {MODEL("limit-mm-per-prompt", "JSON", JSON, LOADERS, "Images in a prompt, as {\"image\": 4}; 0 loads only text (999)")},
    {MODEL("distributed-timeout-seconds", "SECONDS", INTEGER, SERVERS, "As --rank-timeout; the lowest counts"), FROM(1)},
    {MODEL("cpu-distributed-timeout-seconds", "SECONDS", INTEGER, SERVERS, "As --rank-timeout; the lowest counts"), FROM(1)},
    {MODEL("max-model-len", "N", SIZE, LOADERS, "Context in tokens; 1k is 1000, 1K is 1024 (what fits)"), FROM(-1), .nonzero = true},
    {MODEL("max-num-seqs", "N", INTEGER, LOADERS, "Sequences running at once (128; 256 on an accelerator)"), FROM(1)},
    {MODEL("max-num-batched-tokens", "N", SIZE, LOADERS, "Tokens in one step (512; 2048 with experts or on an accelerator)"), FROM(1)},
    {MODEL("max-num-active-seqs", "N", INTEGER, SERVERS, "As --max-num-seqs; the lower counts"), FROM(1)},
    {MODEL("max-num-scheduled-tokens", "N", SIZE, SERVERS, "As --max-num-batched-tokens; the lower counts"), FROM(1)},
    {MODEL("kv-cache-memory-bytes", "N", SIZE, LOADERS, "Size of the KV pool, such as 4G (what fits)"), RANGE(1, 0x1p60)},
    {MODEL("gpu-memory-utilization", "SHARE", NUMBER, LOADERS, "Most of the device's memory to take (1; 0.9 on an accelerator)"), RANGE(0, 1), .nonzero = true, .alias = "device-memory-utilization"},
    {MODEL("enable-prefix-caching", NULL, BOOL, LOADERS, "Reuse the KV of earlier requests (on)")},
    {MODEL("seed", "N", INTEGER, LOADERS & ~DN_FOR_RUN, "Seed of dummy weights (0), and of run-batch's sampling")},
    {MODEL("max-logprobs", "N", INTEGER, SERVERS, "Most alternatives a request may ask for (20)"), FROM(-1)},
    {MODEL("logprobs-mode", "MODE", TEXT, SERVERS, "Give logits, or those that a token was drawn from (raw_logprobs)"), .choices = "raw_logprobs|raw_logits|processed_logprobs|processed_logits"},
    {MODEL("skip-tokenizer-init", NULL, BOOL, SERVERS, "Load no tokenizer: token ids in, token ids out")},
    {MODEL("enable-sleep-mode", NULL, BOOL, SERVERS, "Let the model sleep and give its memory back")},
    {MODEL("generation-config", "SOURCE", TEXT, WRITERS, "Sampling defaults: auto, vllm (none) or a folder")},
    {MODEL("override-generation-config", "JSON", JSON, WRITERS, "Object merged over those defaults")},
};
// clang-format on

void dn_copy_flag_name(char to[DN_MAX_FLAG_NAME], const char *from, size_t length, char joiner)
{
    snprintf(to, DN_MAX_FLAG_NAME, "%.*s", (int)length, from);
    for (char *letter = to; *letter; letter++)
        if (*letter == '-' || *letter == '_')
            *letter = joiner;
}

static dn_flag sampling_flag(const dn_option *option)
{
    static const dn_flag by_type[] = {
        [DN_A_BOOLEAN] = {.type = DN_FLAG_BOOL},
        [DN_AN_INTEGER] = {.placeholder = "N", .type = DN_FLAG_INTEGER},
        [DN_A_COUNT] = {.placeholder = "N", .type = DN_FLAG_SIZE},
        [DN_A_NUMBER] = {.placeholder = "X", .type = DN_FLAG_NUMBER},
        [DN_A_STRING] = {.placeholder = "WORD", .type = DN_FLAG_TEXT},
        [DN_A_LIST_OF_IDS] = {.placeholder = "ID",
                              .type = DN_FLAG_INTEGER,
                              .arity = DN_LIST,
                              FROM(0)},
        [DN_A_LIST_OF_STRINGS] = {.placeholder = "TEXT", .type = DN_FLAG_TEXT, .arity = DN_LIST},
        [DN_AN_OBJECT] = {.placeholder = "JSON", .type = DN_FLAG_JSON},
        [DN_A_STRING_OR_LIST] = {.placeholder = "TEXT", .type = DN_FLAG_TEXT, .arity = DN_REPEATED},
    };
    dn_flag flag = by_type[option->type];
    flag.name = option->key;
    flag.commands = DN_FOR_RUN;
    flag.target = DN_TO_SAMPLING;
    flag.help = option->help;
    flag.nonzero = option->nonzero;
    if (option->least != option->most) {
        /* Only a caller that scores a prompt has a use for an answer of no tokens. */
        flag.least = strcmp(option->key, "max_tokens") == 0 ? 1 : option->least;
        flag.most = option->most;
    }
    return flag;
}

static dn_flag unhonoured_flag(const dn_vllm_setting *setting, unsigned commands)
{
    static const dn_flag by_form[] = {
        [DN_VLLM_SWITCH] = {.type = DN_FLAG_BOOL},
        [DN_VLLM_VALUE] = {.placeholder = "VALUE", .type = DN_FLAG_TEXT},
        [DN_VLLM_LIST] = {.placeholder = "VALUE", .type = DN_FLAG_TEXT, .arity = DN_LIST},
        [DN_VLLM_OBJECT] = {.placeholder = "JSON", .type = DN_FLAG_JSON},
    };
    dn_flag flag = by_form[setting->form];
    flag.name = setting->name;
    flag.short_name = setting->short_name;
    flag.commands = commands;
    flag.target = setting->harmless ? DN_NOT_BUILT : DN_IGNORED;
    flag.help = setting->reason;
    flag.verdict = setting;
    return flag;
}

enum { MAX_FLAGS = DN_COUNT(OWN_FLAGS) + DN_MAX_OPTIONS + 2 * (size_t)DN_MAX_VLLM_SETTINGS };

typedef struct {
    dn_flag flags[MAX_FLAGS];
    char names[MAX_FLAGS][DN_MAX_FLAG_NAME];
    size_t count;
} flag_table;

/* For the subcommands that have no flag of that name yet. */
static void add_flag(flag_table *table, dn_flag flag)
{
    char *name = table->names[table->count];
    dn_copy_flag_name(name, flag.name, strlen(flag.name), '-');
    flag.name = name;
    for (size_t i = 0; i < table->count; i++)
        if (strcmp(table->flags[i].name, name) == 0)
            flag.commands &= ~table->flags[i].commands;
    if (flag.commands)
        table->flags[table->count++] = flag;
}

static void add_unhonoured(flag_table *table, const dn_vllm_setting *settings, unsigned commands)
{
    for (; settings->name; settings++)
        add_flag(table, unhonoured_flag(settings, commands));
}

const dn_flag *dn_flags(void)
{
    static flag_table table;
    if (table.count > 0)
        return table.flags;
    memcpy(table.flags, OWN_FLAGS, sizeof OWN_FLAGS);
    table.count = DN_COUNT(OWN_FLAGS);
    for (const dn_option *option = dn_request_options; option->key; option++)
        if (option->help)
            add_flag(&table, sampling_flag(option));
    add_unhonoured(&table, dn_vllm_engine_arguments, LOADERS);
    add_unhonoured(&table, dn_vllm_server_flags, LOADERS);
    add_unhonoured(&table, dn_vllm_batch_flags, DN_FOR_RUN_BATCH);
    return table.flags;
}
