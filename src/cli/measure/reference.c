#include "cli/measure/reference.h"

#include "base/file.h"
#include "cli/commands.h"
#include "cli/objects.h"
#include "cli/run/terminal.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* The reference takes only these options: those of the first list change no result, and those of
 * the second say which checkpoint MODEL is. All others are what `eval` measures. */
static const char neutral_options[] =
    "download_dir|hf_token|threads|max_num_seqs|max_num_batched_tokens|"
    "gpu_memory_utilization|max_logprobs|generation_config|enable_prefix_caching";
static const char checkpoint_options[] = "revision|tokenizer|tokenizer_mode|load_format|seed";

/* FNV-1a. */
static uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t length)
{
    for (size_t i = 0; i < length; i++)
        hash = (hash ^ ((const unsigned char *)bytes)[i]) * 0x100000001B3;
    return hash;
}

static dunlin_status label_run(const dunlin_model *model, const dn_windows *windows,
                               dn_run_label *label, dunlin_error *error)
{
    double vocab;
    DN_TRY(dn_model_number(model, "vocab_size", &vocab, error));
    *label = (dn_run_label){
        .magic = "dunlin1", .vocab = (uint64_t)vocab, .rows = dn_scored_in_all(windows)};
    for (size_t token = 0; token < label->vocab; token++) {
        size_t length;
        const char *bytes = dunlin_token_bytes(model, (int32_t)token, &length);
        label->vocabulary_hash = hash_bytes(label->vocabulary_hash + length, bytes, length);
    }
    uint64_t cuts = (uint64_t)windows->context << 32 | windows->min_context;
    label->windows_hash = hash_bytes(cuts, windows->tokens, windows->length * sizeof(int32_t));
    return DUNLIN_OK;
}

static dunlin_status check_label(const dn_reference *reference, const dn_run_label *theirs,
                                 const char *model, dunlin_error *error)
{
    const dn_run_label *ours = &reference->label;
    if (theirs->vocab != ours->vocab)
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "%s and %s have different vocabularies, of %zu and %zu tokens", model,
                       reference->name, (size_t)ours->vocab, (size_t)theirs->vocab);
    if (theirs->vocabulary_hash != ours->vocabulary_hash)
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "%s and %s have different vocabularies: the same ids stand for other text",
                       model, reference->name);
    if (theirs->rows != ours->rows || theirs->windows_hash != ours->windows_hash)
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "%s was saved with another --text, --context, --min-context or "
                       "--max-windows",
                       reference->name);
    return DUNLIN_OK;
}

static dunlin_status read_label(dn_reference *reference, size_t file_bytes, dn_run_label *label,
                                dunlin_error *error)
{
    reference->file = fopen(reference->name, "rb");
    if (!reference->file)
        return dn_fail_errno(error, "open", reference->name);
    if (fread(label, sizeof *label, 1, reference->file) != 1 ||
        memcmp(label->magic, reference->label.magic, sizeof label->magic) != 0)
        return dn_fail(error, DUNLIN_ERROR_INVALID,
                       "%s is neither a model's folder nor a file that --save wrote",
                       reference->name);
    if (file_bytes != sizeof *label + label->rows * label->vocab * sizeof(float))
        return dn_fail(error, DUNLIN_ERROR_INVALID, "%s is cut short or damaged; save it again",
                       reference->name);
    return DUNLIN_OK;
}

static dunlin_status choose_options(const dn_arguments *arguments, const dn_windows *windows,
                                    json_object *options, dunlin_error *error)
{
    bool is_another = dn_json_get(arguments->command_options, "against");
    DN_TRY(dn_json_set(options, "dtype", json_object_new_string("float32"), error));
    DN_TRY(dn_json_set(options, "max_model_len", json_object_new_int64((int64_t)windows->context),
                       error));
    json_object_object_foreach(arguments->model_options, key, value)
    {
        if (value &&
            (dn_among(neutral_options, key) || (!is_another && dn_among(checkpoint_options, key))))
            DN_TRY(dn_json_set(options, key, json_object_get(value), error));
    }
    return DUNLIN_OK;
}

static dunlin_status open_model(dn_reference *reference, const dn_arguments *arguments,
                                const dn_windows *windows, dn_run_label *label, dunlin_error *error)
{
    dn_arguments own = {.model = reference->name, .model_options = json_object_new_object()};
    dunlin_status status = choose_options(arguments, windows, own.model_options, error);
    if (status == DUNLIN_OK)
        status = dn_open_model(&own, &reference->model, error);
    json_object_put(own.model_options);
    if (status == DUNLIN_OK)
        return label_run(reference->model, windows, label, error);
    dn_error_prefix(error, "the float32 reference");
    return status;
}

static dunlin_status start_saving(dn_reference *reference, const char *path, dunlin_error *error)
{
    reference->file = fopen(path, "wbx");
    if (!reference->file)
        return dn_fail_errno(error, "create", path);
    reference->save_path = path;
    if (fwrite(&reference->label, sizeof reference->label, 1, reference->file) != 1)
        return dn_fail_errno(error, "write", path);
    return DUNLIN_OK;
}

static dunlin_status allocate_rows(dn_reference *reference, const dunlin_model *model,
                                   const dn_windows *windows, dunlin_error *error)
{
    double available_bytes;
    DN_TRY(dn_model_number(model, "memory_available_bytes", &available_bytes, error));
    size_t bytes = dn_scored_in_window(windows, 0) * reference->label.vocab * sizeof(float);
    reference->logprob_TV = (double)bytes < available_bytes ? malloc(bytes) : NULL;
    if (!reference->logprob_TV)
        return dn_fail(error, DUNLIN_ERROR_MEMORY,
                       "a window's distributions need %s of memory; lower --context or raise "
                       "--min-context",
                       dn_format_bytes((double)bytes).text);
    return DUNLIN_OK;
}

dunlin_status dn_reference_open(dn_reference *reference, const dn_arguments *arguments,
                                const dunlin_model *model, const dn_windows *windows,
                                dunlin_error *error)
{
    const char *against = dn_json_text(arguments->command_options, "against");
    const char *save_path = dn_json_text(arguments->command_options, "save");
    *reference = (dn_reference){.name = against ? against : arguments->model};
    struct stat file;
    bool is_saved = against && stat(against, &file) == 0 && S_ISREG(file.st_mode);
    if (is_saved && save_path)
        return dn_fail_usage(error, "--save has nothing to save: --against names a file");

    DN_TRY(label_run(model, windows, &reference->label, error));
    DN_TRY(allocate_rows(reference, model, windows, error));
    if (save_path)
        DN_TRY(start_saving(reference, save_path, error));
    dn_run_label theirs = {0};
    DN_TRY(is_saved ? read_label(reference, (size_t)file.st_size, &theirs, error)
                    : open_model(reference, arguments, windows, &theirs, error));
    return check_label(reference, &theirs, arguments->model, error);
}

static void keep_row(void *user, size_t row, const dunlin_output *output)
{
    const dn_reference *reference = user;
    float *logprob_V = reference->logprob_TV + row * reference->label.vocab;
    for (size_t i = 0; i < output->top_count; i++)
        logprob_V[output->top[i].token] = output->top[i].logprob;
}

static bool is_distribution(const float *logprob_V, size_t vocab)
{
    double mass = 0;
    for (size_t token = 0; token < vocab; token++)
        mass += expf(logprob_V[token]);
    return fabs(mass - 1) < 0.01;
}

static dunlin_status read_rows(dn_reference *reference, size_t rows, dunlin_error *error)
{
    size_t vocab = reference->label.vocab;
    bool sound = fread(reference->logprob_TV, vocab * sizeof(float), rows, reference->file) == rows;
    if (ferror(reference->file))
        return dn_fail_errno(error, "read", reference->name);
    for (size_t row = 0; sound && row < rows; row++)
        sound = is_distribution(reference->logprob_TV + row * vocab, vocab);
    if (!sound)
        return dn_fail(error, DUNLIN_ERROR_INVALID, "%s is damaged; save it again",
                       reference->name);
    return DUNLIN_OK;
}

dunlin_status dn_reference_advance(dn_reference *reference, const dn_windows *windows,
                                   size_t window, dunlin_error *error)
{
    size_t rows = dn_scored_in_window(windows, window);
    if (!reference->model)
        return read_rows(reference, rows, error);
    dunlin_status status =
        dn_score_window(reference->model, windows, window, keep_row, reference, error);
    if (status != DUNLIN_OK) {
        dn_error_prefix(error, "the float32 reference");
        return status;
    }
    size_t row_bytes = reference->label.vocab * sizeof(float);
    if (reference->save_path &&
        fwrite(reference->logprob_TV, row_bytes, rows, reference->file) != rows)
        return dn_fail_errno(error, "write", reference->save_path);
    return DUNLIN_OK;
}

dunlin_status dn_reference_close(dn_reference *reference, dunlin_status status, dunlin_error *error)
{
    bool lost = reference->file && fclose(reference->file) != 0;
    if (reference->save_path && lost && status == DUNLIN_OK)
        status = dn_fail_errno(error, "write", reference->save_path);
    if (reference->save_path && status != DUNLIN_OK)
        remove(reference->save_path);
    dunlin_close(reference->model);
    free(reference->logprob_TV);
    return status;
}
