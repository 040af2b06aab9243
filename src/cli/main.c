/* The dunlin command: picks the subcommand, and turns its result into an exit status. */
#include "cli/commands.h"
#include "cli/launch.h"
#include "cli/spelling.h"
#include "cli/terminal.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { EXIT_USAGE = 2 };

#define SMOL "HuggingFaceTB/SmolLM2-360M-Instruct"

static const dn_command commands[] = {
    {.name = "run",
     .bit = DN_FOR_RUN,
     .main = dn_run_main,
     .operands = "MODEL [PROMPT]",
     .summary = "Answer a prompt, or chat",
     .details = "Piped input is put after PROMPT. With neither, this is a chat: Ctrl-C stops an\n"
                "answer and Ctrl-D ends the chat.\n",
     .examples = "  dunlin run " SMOL " \"Why is the sky blue?\"\n"
                 "  dunlin run " SMOL " \"Summarise this.\" < notes.txt\n"
                 "  dunlin run " SMOL " --system \"Answer in French.\"\n"},
    {.name = "serve",
     .bit = DN_FOR_SERVE,
     .main = dn_serve_main,
     .operands = "MODEL",
     .summary = "Serve a model over HTTP, with vLLM's OpenAI-compatible API",
     .details =
         "Give clients the base URL http://127.0.0.1:8000/v1. SIGTERM or Ctrl-C lets running\n"
         "requests finish.\n",
     .examples = "  dunlin serve " SMOL "\n"
                 "  dunlin serve " SMOL " --host 0.0.0.0 --api-key SECRET\n"},
    {.name = "run-batch",
     .bit = DN_FOR_RUN_BATCH,
     .main = dn_run_batch_main,
     .operands = "MODEL -i FILE -o FILE",
     .summary = "Run a file of requests in OpenAI's batch format",
     .details =
         "Results are written as they finish, and a rerun continues where the last one stopped.\n"
         "A bad line gets an error line. As a FILE, - is stdin or stdout.\n",
     .examples = "  dunlin run-batch " SMOL " -i requests.jsonl -o results.jsonl\n"},
    {.name = "pull",
     .bit = DN_FOR_PULL,
     .main = dn_pull_main,
     .operands = "MODEL",
     .summary = "Download a model into the Hugging Face cache",
     .details = "Prints the folder that holds it. An interrupted download resumes.\n",
     .examples = "  dunlin pull " SMOL "\n"},
    {.name = "inspect",
     .bit = DN_FOR_INSPECT,
     .main = dn_inspect_main,
     .operands = "MODEL",
     .summary = "Describe a model, and say whether it fits here",
     .details = "No weights are downloaded.\n",
     .examples = "  dunlin inspect " SMOL "\n"
                 "  dunlin inspect deepseek-ai/DeepSeek-V2-Lite --max-model-len 32K --json\n"},
    {.name = "bench",
     .bit = DN_FOR_BENCH,
     .main = dn_bench_main,
     .operands = "MODEL",
     .summary = "Measure prefill and decode speed",
     .details = "Speeds are medians, summed over the batch, beside this machine's limits.\n",
     .examples = "  dunlin bench " SMOL "\n"
                 "  dunlin bench " SMOL " --depth 4K --input-len 0 --json\n"},
    {.name = "eval",
     .bit = DN_FOR_EVAL,
     .main = dn_eval_main,
     .operands = "MODEL --text FILE",
     .summary = "Measure what a format costs in accuracy",
     .details = "Gives perplexity, and mean KL divergence and top-1 agreement against a float32\n"
                "run: by default of the same checkpoint, with nothing quantised at load.\n",
     .examples = "  dunlin eval " SMOL " --text book.txt --quantization int4\n"
                 "  dunlin eval ./my-awq-model --text book.txt --against " SMOL "\n"},
};

static dunlin_log_level level_from_environment(void)
{
    const char *level = getenv("VLLM_LOGGING_LEVEL");
    if (!level || *level == '\0' || strcasecmp(level, "INFO") == 0)
        return DUNLIN_LOG_INFO;
    return strcasecmp(level, "DEBUG") == 0 ? DUNLIN_LOG_DEBUG : DUNLIN_LOG_WARNING;
}

static dunlin_status find_command(const char *name, const dn_command **command, dunlin_error *error)
{
    dn_guess guess = {.word = name};
    for (size_t i = 0; i < DN_COUNT(commands); i++) {
        if (strcmp(name, commands[i].name) == 0) {
            *command = &commands[i];
            return DUNLIN_OK;
        }
        dn_guess_offer(&guess, commands[i].name);
    }
    dn_guess_offer(&guess, "--help");
    dn_guess_offer(&guess, "--version");
    if (guess.best)
        return dn_fail_usage(error, "unknown command '%s'; did you mean '%s'?", name, guess.best);
    return dn_fail_usage(error, "unknown command '%s'", name);
}

static dunlin_status execute(const dn_command *command, dn_arguments *arguments,
                             dunlin_error *error)
{
    if (dn_option_on(arguments, "help")) {
        dn_print_help(command);
        return DUNLIN_OK;
    }
    if (dn_option_on(arguments, "verbose") && !dn_is_follower())
        dn_terminal_start(DUNLIN_LOG_DEBUG);
    DN_TRY(dn_apply_environment(command->bit, arguments, error));
    return dn_run_on_ranks(command, arguments, error);
}

/* *command is set as soon as the subcommand is known. */
static dunlin_status dispatch(char *const *words, const dn_command **command, dunlin_error *error)
{
    if (!words[0])
        return dn_fail_usage(error, "a command is missing, as in: dunlin run " SMOL);
    if (dn_among("--version|-V", words[0])) {
        printf("dunlin %s\n", dunlin_version());
        return DUNLIN_OK;
    }
    if (strcmp(words[0], DN_FOLLOW_WORD) == 0)
        return dn_follow(error);
    bool asks_help = dn_among("--help|-h|help", words[0]);
    if (asks_help && !words[1]) {
        dn_print_overview(commands, DN_COUNT(commands));
        return DUNLIN_OK;
    }
    DN_TRY(find_command(words[asks_help ? 1 : 0], command, error));
    if (asks_help) {
        dn_print_help(*command);
        return DUNLIN_OK;
    }
    dn_arguments arguments;
    dunlin_status status = dn_parse_arguments((*command)->bit, words + 1, &arguments, error);
    if (status == DUNLIN_OK)
        status = execute(*command, &arguments, error);
    dn_arguments_free(&arguments);
    return status;
}

int main(int count, char **words)
{
    const dn_command *command = NULL;
    dunlin_error error = {0};
    dn_terminal_start(dn_is_follower() ? DUNLIN_LOG_WARNING : level_from_environment());
    if (dispatch(words + (count > 0), &command, &error) == DUNLIN_OK &&
        dn_flush_output(&error) == DUNLIN_OK)
        return EXIT_SUCCESS;

    /* Rank 0 finds the same fault in the command line, and mpirun would not wait for its report. */
    if (dn_is_follower() && strcmp(error.field, DN_USAGE_FIELD) == 0)
        return EXIT_SUCCESS;
    dn_terminal_clear();
    fprintf(stderr, "dunlin: error: %s\n", error.message);
    if (strcmp(error.field, DN_USAGE_FIELD) != 0)
        return EXIT_FAILURE;
    fprintf(stderr, "See `dunlin %s%s--help`.\n", command ? command->name : "", command ? " " : "");
    return EXIT_USAGE;
}
