/* `dunlin inspect`: the library's report, as JSON or for a reader. */
#include "cli/commands.h"
#include "cli/objects.h"
#include "cli/run/terminal.h"

#include <stdio.h>

#define LABEL "%-16s"

static dn_quantity bytes_of(const json_object *report, const char *key)
{
    return dn_format_bytes(dn_object_number(report, key));
}

static dn_quantity count_of(const json_object *report, const char *key)
{
    return dn_format_count(dn_object_number(report, key));
}

static bool has(const json_object *report, const char *key)
{
    return dn_object_number(report, key) > 0;
}

static bool differ(const json_object *report, const char *key, const char *other)
{
    return dn_object_number(report, key) != dn_object_number(report, other);
}

static void print_attention(const json_object *report)
{
    printf(LABEL "%s query and %s KV heads of width %s", "Attention",
           dn_object_shown(report, "attention_heads"), dn_object_shown(report, "kv_heads"),
           dn_object_shown(report, "head_dim"));
    if (differ(report, "kv_heads", "full_kv_heads") || differ(report, "head_dim", "full_head_dim"))
        printf(" (in full layers %s of width %s)", dn_object_shown(report, "full_kv_heads"),
               dn_object_shown(report, "full_head_dim"));
    printf(", RoPE %s", dn_object_shown(report, "rope"));
    if (has(report, "sliding_window"))
        printf(", sliding window %s", dn_object_shown(report, "sliding_window"));
    if (has(report, "attention_chunk_size"))
        printf(", chunks of %s", dn_object_shown(report, "attention_chunk_size"));
    if (has(report, "windowed_layers") && differ(report, "windowed_layers", "layers"))
        printf(" in %s layers", dn_object_shown(report, "windowed_layers"));
    if (has(report, "index_topk"))
        printf(", sparse over %s keys", dn_object_shown(report, "index_topk"));
    if (differ(report, "kv_layers", "layers"))
        printf("; %s layers have a cache", dn_object_shown(report, "kv_layers"));
    putchar('\n');
    if (has(report, "recurrent_layers"))
        printf(LABEL "%s layers, with %s of state per sequence\n", "Delta nets",
               dn_object_shown(report, "recurrent_layers"),
               bytes_of(report, "state_bytes_per_sequence").text);
}

static void print_architecture(const json_object *report)
{
    printf(LABEL "%s: %s layers, width %s, vocabulary %s\n", "Architecture",
           dn_object_shown(report, "model_type"), dn_object_shown(report, "layers"),
           dn_object_shown(report, "hidden_size"), dn_object_shown(report, "vocab_size"));
    if (dn_json_text(report, "pooling"))
        printf(LABEL "%s, by %s pooling, to %s values%s\n", "Task", dn_object_shown(report, "task"),
               dn_object_shown(report, "pooling"), dn_object_shown(report, "dimensions"),
               json_object_get_boolean(dn_json_get(report, "normalized")) ? " of unit length" : "");
    print_attention(report);
    if (dn_object_number(report, "experts") > 0)
        printf(LABEL "%s, of which a token uses %s\n", "Experts",
               dn_object_shown(report, "experts"), dn_object_shown(report, "experts_per_token"));
    printf(LABEL "%s, %s active\n", "Parameters", count_of(report, "parameters").text,
           count_of(report, "active_parameters").text);
    printf(LABEL "%s tokens, of the config's %s\n", "Context",
           dn_object_shown(report, "max_model_len"),
           dn_object_shown(report, "max_position_embeddings"));
}

static void print_arithmetic(const json_object *report)
{
    printf(LABEL "weights %s, activations %s, KV %s\n", "Formats",
           dn_object_shown(report, "weight_format"), dn_object_shown(report, "activation_format"),
           dn_object_shown(report, "kv_format"));
    printf(LABEL, "Kernels");
    dn_print_device(report);
    if (dn_json_text(report, "passed_over"))
        printf(LABEL "%s\n", "Passed over", dn_json_text(report, "passed_over"));
}

static void print_ranks(const json_object *report)
{
    json_object *ranks = dn_json_get(report, "by_rank");
    printf(LABEL "%s per token, and %s more per output\n", "Exchanged",
           bytes_of(report, "bytes_exchanged_per_token").text,
           bytes_of(report, "bytes_exchanged_per_output").text);
    for (size_t i = 0; i < json_object_array_length(ranks); i++) {
        json_object *rank = json_object_array_get_idx(ranks, i);
        printf("Rank %-11zu%s of weights, %s of KV per token; needs %s\n", i,
               bytes_of(rank, "weight_bytes").text, bytes_of(rank, "kv_bytes_per_token").text,
               bytes_of(rank, "memory_needed_bytes").text);
    }
}

static void print_memory(const json_object *report)
{
    printf(LABEL "%s\n", "Weights", bytes_of(report, "weight_bytes").text);
    json_object *parts = dn_json_get(report, "weight_bytes_by_part");
    if (json_object_is_type(parts, json_type_object)) {
        json_object_iter part;
        json_object_object_foreachC(parts, part)
        {
            if (json_object_get_double(part.val) > 0)
                printf("  %-13s %s\n", part.key, bytes_of(parts, part.key).text);
        }
    }
    if (dn_object_number(report, "draft_weight_bytes") > 0)
        printf(LABEL "%s, %s\n", "Draft", dn_object_shown(report, "speculation"),
               bytes_of(report, "draft_weight_bytes").text);
    printf(LABEL "%s of weights\n", "Read per token",
           bytes_of(report, "bytes_read_per_token").text);
    printf(LABEL "%s bytes per token, in a pool of %s\n", "KV cache",
           dn_object_shown(report, "kv_bytes_per_token"), bytes_of(report, "kv_cache_bytes").text);
    if (dn_object_number(report, "state_cache_slots") > 0)
        printf(LABEL "%s in a pool of %s, for up to %s sequences at once\n", "States",
               dn_object_shown(report, "state_cache_slots"),
               bytes_of(report, "state_cache_bytes").text, dn_object_shown(report, "max_num_seqs"));
    bool spread = dn_object_number(report, "ranks") > 1;
    if (spread)
        print_ranks(report);
    printf(LABEL "%s: needs %s, and %s is available\n", spread ? "One rank fits" : "Fits here",
           json_object_get_boolean(dn_json_get(report, "fits")) ? "yes" : "no",
           bytes_of(report, "memory_needed_bytes").text,
           bytes_of(report, "memory_available_bytes").text);
    if (has(report, "expert_room_bytes"))
        printf(LABEL "%s stays in memory, and about %s of experts; the rest is read from disk%s\n",
               "When packed", bytes_of(report, "resident_weight_bytes").text,
               bytes_of(report, "expert_room_bytes").text,
               dn_json_text(report, "weight_file") ? "" : ". See `dunlin pack`");
    if (dn_json_text(report, "weight_file"))
        printf(LABEL "%s\n", "Packed in", dn_json_text(report, "weight_file"));
    if (dn_json_text(report, "refusal"))
        printf(LABEL "%s\n", "Cannot run", dn_json_text(report, "refusal"));
}

dunlin_status dn_inspect_main(const dn_arguments *arguments, dunlin_error *error)
{
    json_object *report;
    DN_TRY(dn_inspect_model(arguments, &report, error));
    dunlin_status status = DUNLIN_OK;
    if (dn_option_on(arguments, "json")) {
        status = dn_print_json(report, error);
    } else {
        printf(LABEL "%s\n", "Model", arguments->model);
        print_architecture(report);
        print_arithmetic(report);
        print_memory(report);
    }
    json_object_put(report);
    return status;
}
