/* Every subcommand. */
#include "cli/commands.h"

#define SMOL DN_EXAMPLE_MODEL

const dn_command dn_commands[] = {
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
         "Give clients the base URL http://127.0.0.1:8000/v1, or chat at http://127.0.0.1:8000.\n"
         "SIGTERM or Ctrl-C lets running requests finish.\n",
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
     .details = "Prints its folder, or its GGUF file. An interrupted download resumes.\n",
     .examples = "  dunlin pull " SMOL "\n"},
    {.name = "pack",
     .bit = DN_FOR_PACK,
     .main = dn_pack_main,
     .operands = "MODEL",
     .summary = "Keep a model's packed weights, so that it starts at once",
     .details =
         "Later starts on the CPU with the same formats and ranks map the file, whose name is\n"
         "printed. From it, a mixture of experts can be larger than memory.\n",
     .examples = "  dunlin pack " SMOL " --quantization int4\n"},
    {.name = "cache",
     .bit = DN_FOR_CACHE,
     .main = dn_cache_main,
     .operands = "[" DN_CACHE_ACTIONS "] [TEXT]",
     .summary = "List, verify or prune what Dunlin keeps on disk",
     .details = "TEXT narrows it to the entries with that in their model or path. Pruning removes\n"
                "what can no longer be used. The Hugging Face cache is never touched.\n",
     .examples = "  dunlin cache list\n"
                 "  dunlin cache prune SmolLM2 --all\n"},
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
     .details = "Speeds are medians, summed over the batch, beside the device's limits.\n",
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
    {.name = "check",
     .bit = DN_FOR_CHECK,
     .main = dn_check_main,
     .operands = "[--device NAME]",
     .summary = "Check that Dunlin computes rightly on a device",
     .details = "Runs built-in random models on the device and on the CPU, and fails if their\n"
                "logits or draws differ. It needs no files.\n",
     .examples = "  dunlin check --json\n"
                 "  dunlin check --device cpu --only cache\n"},
    {0},
};
