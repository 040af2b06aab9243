/* pjrt_passes CONFIG FOLDER [NAME=NUMBER]...
 *
 * Writes the programs of a model that has only a config, given as text, to FOLDER: forward-0.mlir
 * and so on, head-0.mlir and adapter-0.mlir. It prints the bytes of a device's weights, of its
 * cache, and of the work space that is planned for. */
#include "executor/pjrt/graph/graph.h"
#include "families/dummy_model.h"
#include "families/towers/towers.h"

#include <stdio.h>
#include <stdlib.h>

static dunlin_error error;
static char **settings;

static void check(dunlin_status status)
{
    if (status == DUNLIN_OK)
        return;
    fprintf(stderr, "%s\n", error.message);
    _Exit(1);
}

static size_t setting(const char *name, size_t otherwise)
{
    size_t length = strlen(name);
    for (char **word = settings; *word; word++)
        if (strncmp(*word, name, length) == 0 && (*word)[length] == '=')
            return strtoul(*word + length + 1, NULL, 10);
    return otherwise;
}

static void write_pass(const dn_pjrt_graph *graph, dn_pass_kind kind, size_t size,
                       const char *folder, const char *name)
{
    dn_pass pass;
    check(dn_graph_pass(graph, DN_TARGET, kind, size, &pass, &error));
    for (size_t i = 0; i < pass.program_count; i++) {
        char path[4096];
        snprintf(path, sizeof path, "%s/%s-%zu.mlir", folder, name, i);
        FILE *file = fopen(path, "w");
        if (!file || fputs(pass.programs[i], file) < 0 || fclose(file) != 0)
            check(dn_fail(&error, DUNLIN_ERROR_IO, "cannot write %s", path));
    }
    dn_pass_free(&pass);
}

/* With `images` the decoder takes its tower's rows, and with `tower` that is meant instead. */
static const dn_model *choose_model(dn_blueprint *decoder, dn_blueprint *tower)
{
    if (!setting("images", 0) && !setting("tower", 0))
        return &decoder->model;
    dn_image_intake intake;
    check(dn_blueprint_draw_tower(tower, decoder, &intake, &error));
    dn_weights_randomize(tower, 1);
    check(dn_blueprint_attach_tower(decoder, tower, &intake, &error));
    return setting("tower", 0) ? &tower->model : &decoder->model;
}

int main(int count, char **words)
{
    if (count < 3)
        return 2;
    settings = words + 3;
    dn_dummy_model dummy;
    check(dn_dummy_model_draw(&dummy, words[1], false, 1, &error));
    dn_blueprint tower = {0};
    size_t tokens = setting("tokens", 16);
    dn_executor_setup setup = {
        .models = {{
            .model = choose_model(&dummy.blueprint, &tower),
            .conversion = {(dn_quantize_to)setting("quantize", 0), .expanded_type = DN_BF16},
            .dtype = (dn_dtype)setting("dtype", DN_DTYPE_AUTO),
            .activation_quant = (dn_activation_quant)setting("activations", DN_ACTIVATIONS_AUTO),
            .kv_type = (dn_float_type)setting("kv", DN_BF16),
        }},
        .mesh = {setting("slices", 1), setting("replicas", 1), 1, setting("whole_experts", 0),
                 setting("splits_tokens", 0)},
        .limits = {tokens, setting("spans", 256), setting("length", 32768), setting("tail", 17)},
        .pages = setting("pages", 16384),
        .slots = setting("slots", 512),
        .adapters = {setting("adapters", 0), setting("rank", 64)},
    };
    dn_pjrt_graph *graph;
    check(dn_graph_create(&setup, setting("cpu", 0), &graph, &error));
    write_pass(graph, DN_FORWARD_PASS, tokens, words[2], "forward");
    if (!setting("tower", 0))
        write_pass(graph, DN_HEAD_PASS, dn_min(tokens, 16), words[2], "head");
    write_pass(graph, DN_ADAPTER_PASS, 1, words[2], "adapter");
    dn_footprint footprint;
    dn_graph_footprint(graph, &footprint);
    printf("%zu %zu %zu\n", footprint.weight_bytes[DN_TARGET], footprint.page_bytes * setup.pages,
           footprint.work_bytes);
    dn_graph_destroy(graph);
    dn_blueprint_free(&tower);
    dn_dummy_model_free(&dummy);
    return 0;
}
