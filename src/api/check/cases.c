#include "api/check/cases.h"

#include "api/check/rig.h"

#include <math.h>
#include <stdlib.h>

/* The long ones reach a second segment of keys: of 256, and of the 512 on PJRT's accelerators. */
enum { SHORT = DN_PAGE_TOKENS + 6, LONG = 270, LONGEST = 560, ODD_CHUNK = 13 };

static const uint32_t SOME_ORDER[1];

// clang-format off
#define CODED(format_, ...) .format = (format_), .is_coded = true, .coding = {__VA_ARGS__}

static const dn_weight_form
    BF16 = {.format = "bf16", .type = DN_BF16},
    F16 = {.format = "f16", .type = DN_F16},
    F32 = {.format = "f32", .type = DN_F32},
    FP8 = {CODED("fp8", DN_CODES_FP8, DN_SCALES_F32, 128), .rounding = {DN_ROUND_FP8, .group = 128}},
    INT8 = {CODED("int8", DN_CODES_BYTE, .centre = 128)},
    INT4 = {CODED("int4", DN_CODES_NIBBLE, DN_SCALES_F16, 64, true, 8, DN_INT4_TABLE), .order = SOME_ORDER},
    AT_LOAD = {.format = "int4", .is_coded = true, .coding = DN_INT4_AT_LOAD},
    MXFP4 = {CODED("fp4", DN_CODES_NIBBLE, DN_SCALES_E8M0, 32, false, 12, DN_FP4_TABLE)},
    NVFP4 = {CODED("fp4", DN_CODES_NIBBLE, DN_SCALES_E4M3, 16, false, 12, DN_FP4_TABLE)};

const dn_check_case dn_check_cases[] = {
    {"attention, MLP and experts",     {DN_LIKE_QWEN, &BF16, DN_DTYPE_AUTO, DN_BF16, LONG}},
    {"windows, sinks and biases",      {DN_LIKE_GPT_OSS, &BF16, DN_DTYPE_AUTO, DN_BF16, LONG}},
    {"latent attention and clusters",  {DN_LIKE_DEEPSEEK, &BF16, DN_DTYPE_AUTO, DN_BF16, LONGEST}},
    {"sparse attention",               {DN_LIKE_GLM5, &BF16, DN_DTYPE_AUTO, DN_BF16, SHORT}},
    {"delta net and gates",            {DN_LIKE_QWEN3_5, &BF16, DN_DTYPE_AUTO, DN_BF16, SHORT}},
    {"wide heads and shared caches",   {DN_LIKE_GEMMA4, &BF16, DN_DTYPE_AUTO, DN_BF16, SHORT}},
    {"chunks and growing queries",     {DN_LIKE_LLAMA4, &BF16, DN_DTYPE_AUTO, DN_BF16, SHORT}},
    {"float32, f32 weights",           {DN_LIKE_GPT_OSS, &F32, DN_DTYPE_FLOAT32, DN_F32, SHORT}},
    {"float32, latent attention",      {DN_LIKE_DEEPSEEK, &BF16, DN_DTYPE_FLOAT32, DN_F32, SHORT}},
    {"EAGLE-3 draft",                  {DN_LIKE_QWEN, &BF16, DN_DTYPE_AUTO, DN_BF16, SHORT, DN_LIKE_EAGLE3}},
    {"MTP draft",                      {DN_LIKE_DEEPSEEK, &BF16, DN_DTYPE_AUTO, DN_BF16, SHORT, DN_LIKE_MTP}},
    {"DFlash draft",                   {DN_LIKE_QWEN, &BF16, DN_DTYPE_AUTO, DN_BF16, SHORT, DN_LIKE_DFLASH}},
    {"adapters",                       {DN_LIKE_QWEN3_5, &BF16, DN_DTYPE_AUTO, DN_BF16, SHORT, .adapter_rank = 16}},
    {"adapters on codes and latents",  {DN_LIKE_DEEPSEEK, &INT4, DN_DTYPE_AUTO, DN_BF16, SHORT, .adapter_rank = 24}},
    {"images: addends and RoPE axes",  {DN_LIKE_QWEN_VL, &BF16, DN_DTYPE_AUTO, DN_BF16, SHORT}},
    {"images: rows that look ahead",   {DN_LIKE_GEMMA4_VL, &BF16, DN_DTYPE_AUTO, DN_BF16, SHORT}},
    {"states of a decoder",            {DN_LIKE_QWEN_EMBEDDING, &BF16, DN_DTYPE_AUTO, DN_BF16, SHORT}},
    {"encoder of texts",               {DN_LIKE_BERT, &F32, DN_DTYPE_AUTO, DN_BF16, LONG}},
    {"tower: windows and mergers",     {DN_LIKE_QWEN_TOWER, &BF16, DN_DTYPE_AUTO, DN_BF16, 2 * SHORT}},
    {"tower: bounds and averages",     {DN_LIKE_GEMMA4_TOWER, &BF16, DN_DTYPE_AUTO, DN_BF16, SHORT}},
    {"f16 weights",                    {DN_LIKE_QWEN, &F16, DN_DTYPE_AUTO, DN_BF16, SHORT}},
    {"fp8 weights",                    {DN_LIKE_QWEN, &FP8, DN_DTYPE_AUTO, DN_BF16, SHORT}},
    {"int8 weights",                   {DN_LIKE_QWEN, &INT8, DN_DTYPE_AUTO, DN_BF16, SHORT}},
    {"int4 weights, zeros and order",  {DN_LIKE_QWEN, &INT4, DN_DTYPE_AUTO, DN_BF16, SHORT}},
    {"int4 weights, made at load",     {DN_LIKE_QWEN, &AT_LOAD, DN_DTYPE_AUTO, DN_BF16, SHORT}},
    {"mxfp4 weights",                  {DN_LIKE_GPT_OSS, &MXFP4, DN_DTYPE_AUTO, DN_BF16, SHORT}},
    {"nvfp4 weights",                  {DN_LIKE_QWEN, &NVFP4, DN_DTYPE_AUTO, DN_BF16, SHORT}},
    {"fp8 cache",                      {DN_LIKE_QWEN, &BF16, DN_DTYPE_AUTO, DN_FP8, SHORT}},
    {"int8 cache",                     {DN_LIKE_GPT_OSS, &BF16, DN_DTYPE_AUTO, DN_I8, SHORT}},
    {"fp8 cache of latents",           {DN_LIKE_DEEPSEEK, &BF16, DN_DTYPE_AUTO, DN_FP8, SHORT}},
    {0},
};
// clang-format on

enum { ON_CPU, TOGETHER, APART, ANSWERS };

static dunlin_status answer_on_cpu(const dn_trial *trial, dn_device *cpu, dn_answer *answers,
                                   dunlin_error *error)
{
    dn_rig rig;
    dunlin_status status = dn_rig_open(&rig, trial, cpu, true, error);
    if (status == DUNLIN_OK)
        status = dn_rig_answer(&rig, (dn_batching){true, trial->step_tokens}, answers, error);
    dn_rig_close(&rig);
    return status;
}

static dunlin_status answer_on_device(const dn_trial *trial, dn_device *device, dn_answer **answers,
                                      dn_check_result *result, dunlin_error *error)
{
    dn_rig rig;
    dunlin_status status = dn_rig_open(&rig, trial, device, false, error);
    if (status == DUNLIN_OK)
        status =
            dn_rig_answer(&rig, (dn_batching){true, trial->step_tokens}, answers[TOGETHER], error);
    if (status == DUNLIN_OK)
        status = dn_rig_answer(&rig, (dn_batching){false, ODD_CHUNK}, answers[APART], error);
    result->wrong_draw = rig.wrong_draw;
    dn_rig_close(&rig);
    return status;
}

static double largest_difference(const dn_trial *trial, const dn_answer *expected,
                                 dn_answer **answers)
{
    return fmax(dn_answers_differ(trial, expected, answers[TOGETHER]).largest,
                dn_answers_differ(trial, expected, answers[APART]).largest);
}

static dunlin_status compare(const dn_trial *trial, dn_device *device, dn_device *cpu,
                             dn_answer **answers, dn_check_result *result, dunlin_error *error)
{
    for (size_t i = 0; i < ANSWERS; i++)
        if (!(answers[i] = dn_answers_create(trial)))
            return dn_fail_memory(error);
    DN_TRY(answer_on_device(trial, device, answers, result, error));
    DN_TRY(answer_on_cpu(trial, cpu, answers[ON_CPU], error));
    result->tolerance = trial->tolerance;
    result->from_cpu = largest_difference(trial, answers[ON_CPU], answers);
    result->from_specification = largest_difference(trial, trial->specified, answers);
    result->keeps_bits = dn_answers_have_same_bits(trial, answers[TOGETHER], answers[APART]);
    return DUNLIN_OK;
}

dunlin_status dn_check_pattern(const dn_model_pattern *pattern, dn_device *device, dn_device *cpu,
                               dn_check_result *result, dunlin_error *error)
{
    dn_trial trial;
    dn_answer *answers[ANSWERS] = {0};
    *result = (dn_check_result){0};
    dunlin_status status = dn_pattern_prepare(pattern, &trial, error);
    if (status == DUNLIN_OK)
        status = compare(&trial, device, cpu, answers, result, error);
    for (size_t i = 0; i < ANSWERS; i++)
        free(answers[i]);
    dn_trial_free(&trial);
    return status;
}
