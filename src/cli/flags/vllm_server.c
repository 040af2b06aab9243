#include "cli/flags/vllm_server.h"

// clang-format off
static const char one_process[] = "one process serves, and mpirun starts the ranks of other hosts";
static const char no_routes[] = "Dunlin has no such routes";
static const char no_python[] = "Dunlin loads no Python classes or plug-ins";
static const char metrics[] = "timings and load are at /metrics";
static const char fingerprint[] = "replies do not carry vLLM's fingerprint";
static const char logs[] = "Dunlin logs one line per request, without its text";
static const char no_docs[] = "Dunlin serves no API documentation";
static const char origins[] = "a page of --allowed-origins may use every method and header";
static const char headers[] = "a request's headers are bounded by their size, at 64 KiB";

const dn_vllm_setting dn_vllm_server_flags[] = {
    {DN_IDLE("api_server_count", VALUE, one_process), .short_name = "asc"},
    {DN_REFUSED("headless", SWITCH, one_process)},
    {DN_IDLE("data_parallel_supervisor_port", VALUE, one_process)},
    {DN_IDLE("dp_supervisor_probe_interval_s", VALUE, one_process)},
    {DN_IDLE("dp_supervisor_probe_timeout_s", VALUE, one_process)},
    {DN_IDLE("dp_supervisor_probe_failure_threshold", VALUE, one_process)},
    {DN_REFUSED("grpc", SWITCH, no_routes)},
    {DN_REFUSED("grpc_port", VALUE, no_routes)},
    {DN_REFUSED("tokens_only", SWITCH, no_routes)},
    {DN_REFUSED("enable_scale_out", SWITCH, no_routes)},
    {DN_IDLE("cohere_is_reasoning_model", SWITCH, no_routes)},
    {DN_IDLE("cohere_format", VALUE, no_routes)},
    {DN_REFUSED("middleware", VALUE, no_python)},
    {DN_REFUSED("tool_parser_plugin", VALUE, no_python)},
    {DN_REFUSED("tool_server", VALUE, "Dunlin runs no tools; its clients do")},
    {DN_IDLE("enable_auto_tool_choice", SWITCH, "tool calls are always read")},
    {DN_ONLY("tool_strict_level", VALUE, "auto", "a request's tool_choice decides whether calls are constrained")},
    {DN_REFUSED("exclude_tools_when_tool_choice_none", SWITCH, "the template sees a request's tools whatever its tool_choice is")},
    {DN_ONLY("response_role", VALUE, "assistant", "replies are the assistant's")},
    {DN_ONLY("anthropic_disabled_thinking_effort", VALUE, "auto", "the chat template decides how thinking is turned off")},
    {DN_IDLE("enable_prompt_tokens_details", SWITCH, "usage always reports cached tokens")},
    {DN_REFUSED("enable_per_request_metrics", SWITCH, metrics)},
    {DN_IDLE("enable_server_load_tracking", SWITCH, metrics)},
    {DN_ONLY("fingerprint_mode", VALUE, "full|hash|none", fingerprint)},
    {DN_IDLE("fingerprint_value", VALUE, fingerprint)},
    {DN_IDLE("sse_keep_alive_interval", VALUE, "a silent stream always gets a comment every 3 seconds")},
    {DN_IDLE("max_log_len", VALUE, logs)},
    {DN_IDLE("enable_log_outputs", SWITCH, logs)},
    {DN_IDLE("enable_log_deltas", SWITCH, logs)},
    {DN_IDLE("log_error_stack", SWITCH, logs)},
    {DN_IDLE("disable_fastapi_docs", SWITCH, no_docs)},
    {DN_IDLE("enable_offline_docs", SWITCH, no_docs)},
    {DN_IDLE("enable_flash_late_interaction", SWITCH, "Dunlin chooses among its own kernels")},
    {DN_ONLY("allowed_methods", LIST, "*", origins)},
    {DN_ONLY("allowed_headers", LIST, "*", origins)},
    {DN_ONLY("h11_max_incomplete_event_size", VALUE, "4194304", headers)},
    {DN_ONLY("h11_max_header_count", VALUE, "256", headers)},
    {DN_REFUSED("enable_ssl_refresh", SWITCH, "certificates are read once; restart the server to renew them")},
    {DN_REFUSED("ssl_ciphers", VALUE, "ciphers follow the system's policy for GnuTLS")},
    {0},
};

static const char no_port[] = "a batch serves no metrics";

const dn_vllm_setting dn_vllm_batch_flags[] = {
    {DN_IDLE("enable_metrics", SWITCH, no_port)},
    {DN_IDLE("host", VALUE, no_port)},
    {DN_IDLE("port", VALUE, no_port)},
    {DN_IDLE("url", VALUE, no_port)},
    {DN_IDLE("output_tmp_dir", VALUE, "results are written in place")},
    {DN_IDLE("enable_tokenizer_info_endpoint", SWITCH, "a batch has no such route")},
    {DN_IDLE("enable_force_include_usage", SWITCH, "a batch has no streams")},
    {0},
};

static const char hub[] = "models come from a folder, or the hub at HF_ENDPOINT";
static const char no_plugins[] = "Dunlin loads no plug-ins";
static const char limits[] = "Dunlin has a fixed limit of its own, which docs/limits.md states";
static const char prompt[] = "the chat template alone writes the prompt";
static const char no_tools[] = "Dunlin runs no tools; its clients do";
static const char replicas[] = "--data-parallel-size starts all replicas";
static const char formats[] = "--quantization and --activation-quant choose the formats";

const dn_vllm_setting dn_vllm_variables[] = {
    {DN_ONLY("VLLM_USE_MODELSCOPE", VALUE, "0|False", hub)},
    {DN_REFUSED("VLLM_MODEL_REDIRECT_PATH", VALUE, hub)},
    {DN_REFUSED("VLLM_PLUGINS", VALUE, no_plugins)},
    {DN_REFUSED("VLLM_LORA_RESOLVER_CACHE_DIR", VALUE, no_plugins)},
    {DN_REFUSED("VLLM_LORA_RESOLVER_HF_REPO_LIST", VALUE, no_plugins)},
    {DN_ONLY("VLLM_MEDIA_CONNECTOR", VALUE, "http", no_plugins)},
    {DN_ONLY("VLLM_MAX_N_SEQUENCES", VALUE, "16384", limits)},
    {DN_ONLY("VLLM_MAX_COMPLETION_PROMPTS", VALUE, "1024", limits)},
    {DN_ONLY("VLLM_MAX_STOP_STRINGS", VALUE, "4|256", limits)},
    {DN_ONLY("VLLM_MAX_NUM_BAD_WORDS", VALUE, "128|1024", limits)},
    {DN_ONLY("VLLM_MAX_BAD_WORDS_TOTAL_TOKENS", VALUE, "1024", limits)},
    {DN_ONLY("VLLM_MAX_EMBED_DECODE_BYTES", VALUE, "2147483648", limits)},
    {DN_ONLY("VLLM_MAX_IMAGE_PIXELS", VALUE, "178956970", limits)},
    {DN_ONLY("VLLM_MAX_MEDIA_DOWNLOAD_SIZE_MB", VALUE, "256", limits)},
    {DN_ONLY("VLLM_IMAGE_FETCH_TIMEOUT", VALUE, "5", limits)},
    {DN_ONLY("VLLM_CHAT_TEMPLATE_RENDER_TIMEOUT", VALUE, "30|30.0", limits)},
    {DN_ONLY("VLLM_MEDIA_URL_ALLOW_REDIRECTS", VALUE, "1", "--allowed-media-domains bounds where images come from")},
    {DN_ONLY("VLLM_SKIP_MODEL_NAME_VALIDATION", VALUE, "0|False", "list the names in --served-model-name")},
    {DN_REFUSED("VLLM_SYSTEM_START_DATE", VALUE, prompt)},
    {DN_ONLY("VLLM_GPT_OSS_HARMONY_SYSTEM_INSTRUCTIONS", VALUE, "0", prompt)},
    {DN_REFUSED("VLLM_GPT_OSS_SYSTEM_TOOL_MCP_LABELS", VALUE, no_tools)},
    {DN_ONLY("VLLM_TOOL_JSON_ERROR_AUTOMATIC_RETRY", VALUE, "0", no_tools)},
    {DN_ONLY("VLLM_ENFORCE_STRICT_TOOL_CALLING", VALUE, "1|true|True", "a request's tool_choice decides whether calls are constrained")},
    {DN_ONLY("VLLM_ENABLE_COHERE_API", VALUE, "0", "Dunlin has no such routes")},
    {DN_ONLY("VLLM_DP_SIZE", VALUE, "1", replicas)},
    {DN_ONLY("VLLM_DP_RANK", VALUE, "0", replicas)},
    {DN_REFUSED("VLLM_HUMMING_ONLINE_QUANT_CONFIG", VALUE, formats)},
    {DN_REFUSED("VLLM_HUMMING_INPUT_QUANT_CONFIG", VALUE, formats)},
    {DN_REFUSED("VLLM_MARLIN_INPUT_DTYPE", VALUE, formats)},
    {DN_REFUSED("VLLM_MOE_ROUTING_SIMULATION_STRATEGY", VALUE, "the model's router chooses its experts")},
    {DN_ONLY("VLLM_ENABLE_RESPONSES_API_STORE", VALUE, "1", "a response is stored unless its request says not to")},
    {DN_IDLE("VLLM_BATCH_INVARIANT", VALUE, "results never depend on the batch")},
    {0},
};
// clang-format on

_Static_assert(DN_COUNT(dn_vllm_server_flags) + DN_COUNT(dn_vllm_batch_flags) <=
                   DN_MAX_VLLM_SETTINGS,
               "raise the limit");
