#include "checkpoint/gguf/architectures.h"

#include <stdio.h>
#include <string.h>

const dn_gguf_name dn_gguf_shared_names[] = {
    {"attn_norm", "input_layernorm"},
    {"attn_q", "self_attn.q_proj", DN_QUERY_HEADS},
    {"attn_k", "self_attn.k_proj", DN_KEY_HEADS},
    {"attn_v", "self_attn.v_proj"},
    {"attn_output", "self_attn.o_proj"},
    {"attn_q_norm", "self_attn.q_norm"},
    {"attn_k_norm", "self_attn.k_norm"},
    {"ffn_norm", "post_attention_layernorm"},
    {"post_attention_norm", "post_attention_layernorm"},
    {"ffn_gate", "mlp.gate_proj"},
    {"ffn_up", "mlp.up_proj"},
    {"ffn_down", "mlp.down_proj"},
    {"ffn_gate_inp", "mlp.gate"},
    {"ffn_gate_exps", "mlp.experts.#.gate_proj", DN_EACH_EXPERT},
    {"ffn_up_exps", "mlp.experts.#.up_proj", DN_EACH_EXPERT},
    {"ffn_gate_up_exps", "mlp.experts.#.gate_proj", DN_EACH_GATE_UP},
    {"ffn_down_exps", "mlp.experts.#.down_proj", DN_EACH_EXPERT},
    {NULL}};

const dn_gguf_key dn_gguf_shared_keys[] = {{"block_count", "num_hidden_layers"},
                                           {"context_length", "max_position_embeddings"},
                                           {"embedding_length", "hidden_size"},
                                           {"feed_forward_length", "intermediate_size"},
                                           {"attention.head_count", "num_attention_heads"},
                                           {"attention.head_count_kv", "num_key_value_heads"},
                                           {"attention.key_length", "head_dim"},
                                           {"attention.layer_norm_rms_epsilon", "rms_norm_eps"},
                                           {"expert_count", "num_local_experts"},
                                           {"expert_used_count", "num_experts_per_tok"},
                                           {"rope.freq_base", "rope_theta"},
                                           {NULL}};

static const dn_gguf_name MIXTRAL_NAMES[] = {
    {"ffn_gate_inp", "block_sparse_moe.gate"},
    {"ffn_gate_exps", "block_sparse_moe.experts.#.w1", DN_EACH_EXPERT},
    {"ffn_down_exps", "block_sparse_moe.experts.#.w2", DN_EACH_EXPERT},
    {"ffn_up_exps", "block_sparse_moe.experts.#.w3", DN_EACH_EXPERT},
    {"exp_probs_b.bias", "block_sparse_moe.e_score_correction_bias"},
    {NULL}};

static const dn_gguf_name PHI3_NAMES[] = {
    {"attn_qkv", "self_attn.qkv_proj"}, {"ffn_up", "mlp.gate_up_proj"}, {NULL}};

static const dn_gguf_name GEMMA3_NAMES[] = {{"ffn_norm", "pre_feedforward_layernorm"},
                                            {"post_ffw_norm", "post_feedforward_layernorm"},
                                            {NULL}};

static const dn_gguf_name GEMMA4_NAMES[] = {
    {"ffn_norm", "pre_feedforward_layernorm"},
    {"post_ffw_norm", "post_feedforward_layernorm"},
    {"pre_ffw_norm_2", "pre_feedforward_layernorm_2"},
    {"post_ffw_norm_1", "post_feedforward_layernorm_1"},
    {"post_ffw_norm_2", "post_feedforward_layernorm_2"},
    {"ffn_gate_inp", "router.proj"},
    {"ffn_gate_inp.scale", "router.scale"},
    {"ffn_down_exps.scale", "router.per_expert_scale"},
    {"ffn_gate_up_exps", "experts.#.gate_proj", DN_EACH_GATE_UP},
    {"ffn_down_exps", "experts.#.down_proj", DN_EACH_EXPERT},
    {"inp_gate", "per_layer_input_gate"},
    {"proj", "per_layer_projection"},
    {"post_norm", "post_per_layer_input_norm"},
    {"layer_output_scale.weight", "layer_scalar"},
    {NULL}};

static const dn_gguf_name GRANITE_NAMES[] = {
    {"ffn_gate_inp", "block_sparse_moe.router.layer"},
    {"ffn_gate_exps", "block_sparse_moe.input_linear", DN_GATE_THEN_UP},
    {"ffn_down_exps", "block_sparse_moe.output_linear"},
    {NULL}};

static const dn_gguf_name GPT_OSS_NAMES[] = {
    {"attn_sinks.weight", "self_attn.sinks"},
    {"ffn_gate_inp", "mlp.router"},
    {"ffn_gate_exps.weight", "mlp.experts.gate_up_proj", DN_GATE_AND_UP},
    {"ffn_gate_exps.bias", "mlp.experts.gate_up_proj_bias", DN_GATE_AND_UP},
    {"ffn_down_exps.weight", "mlp.experts.down_proj"},
    {"ffn_down_exps.bias", "mlp.experts.down_proj_bias"},
    {NULL}};

static const dn_gguf_name GLM_NAMES[] = {{"ffn_gate_shexp", "mlp.shared_experts.gate_proj"},
                                         {"ffn_up_shexp", "mlp.shared_experts.up_proj"},
                                         {"ffn_down_shexp", "mlp.shared_experts.down_proj"},
                                         {"exp_probs_b.bias", "mlp.gate.e_score_correction_bias"},
                                         {NULL}};

static const dn_gguf_name QWEN35_NAMES[] = {
    {"attn_qkv", "linear_attn.in_proj_qkv", DN_VALUE_ROWS},
    {"attn_gate", "linear_attn.in_proj_z", DN_VALUE_ROWS},
    {"ssm_alpha", "linear_attn.in_proj_a", DN_VALUE_SCALARS},
    {"ssm_beta", "linear_attn.in_proj_b", DN_VALUE_SCALARS},
    {"ssm_dt.bias", "linear_attn.dt_bias", DN_VALUE_SCALARS},
    {"ssm_a", "linear_attn.A_log", DN_RATES},
    {"ssm_conv1d", "linear_attn.conv1d", DN_TAPS},
    {"ssm_norm", "linear_attn.norm"},
    {"ssm_out", "linear_attn.out_proj", DN_VALUE_COLUMNS},
    {"ffn_gate_inp_shexp", "mlp.shared_expert_gate", DN_ONE_ROW},
    {"ffn_gate_shexp", "mlp.shared_expert.gate_proj"},
    {"ffn_up_shexp", "mlp.shared_expert.up_proj"},
    {"ffn_down_shexp", "mlp.shared_expert.down_proj"},
    {NULL}};

static const dn_gguf_key QWEN35_KEYS[] = {
    {"ssm.conv_kernel", "linear_conv_kernel_dim"},
    {"ssm.state_size", "linear_key_head_dim"},
    {"ssm.group_count", "linear_num_key_heads"},
    {"ssm.time_step_rank", "linear_num_value_heads"},
    {"full_attention_interval", "full_attention_interval"},
    {"expert_count", "num_experts"},
    {"expert_feed_forward_length", "moe_intermediate_size"},
    {"expert_shared_feed_forward_length", "shared_expert_intermediate_size"},
    {NULL}};

static const dn_gguf_key GLM_KEYS[] = {{"expert_count", "n_routed_experts"},
                                       {"expert_feed_forward_length", "moe_intermediate_size"},
                                       {"expert_shared_count", "n_shared_experts"},
                                       {"expert_group_count", "n_group"},
                                       {"expert_group_used_count", "topk_group"},
                                       {"expert_weights_scale", "routed_scaling_factor"},
                                       {"expert_weights_norm", "norm_topk_prob"},
                                       {"leading_dense_block_count", "first_k_dense_replace"},
                                       {NULL}};

static const dn_gguf_key WINDOW_KEYS[] = {{"attention.sliding_window", "sliding_window"}, {NULL}};

static const dn_gguf_key QWEN_MOE_KEYS[] = {{"expert_feed_forward_length", "moe_intermediate_size"},
                                            {NULL}};

static const dn_gguf_key GEMMA3_KEYS[] = {{"attention.sliding_window", "sliding_window"},
                                          {"rope.freq_base_swa", "rope_local_base_freq"},
                                          {"final_logit_softcapping", "final_logit_softcapping"},
                                          {NULL}};

static const dn_gguf_key GEMMA4_KEYS[] = {
    {"attention.sliding_window", "sliding_window"},
    {"rope.freq_base_swa", "rope_local_base_freq"},
    {"final_logit_softcapping", "final_logit_softcapping"},
    {"attention.key_length_swa", "head_dim"},
    {"attention.shared_kv_layers", "num_kv_shared_layers"},
    {"embedding_length_per_layer_input", "hidden_size_per_layer_input"},
    {"expert_count", "num_experts"},
    {"expert_used_count", "top_k_experts"},
    {"expert_feed_forward_length", "moe_intermediate_size"},
    {NULL}};

static const dn_gguf_key GRANITE_KEYS[] = {{"attention.scale", "attention_multiplier"},
                                           {"embedding_scale", "embedding_multiplier"},
                                           {"residual_scale", "residual_multiplier"},
                                           {"logit_scale", "logits_scaling"},
                                           {NULL}};

#define IMAGE_KEYS "rope.dimension_sections|n_deepstack_layers"
#define GRANITE_IDLE                                                                               \
    "expert_shared_feed_forward_length|ssm.conv_kernel|ssm.state_size|ssm.group_count|"            \
    "ssm.inner_size|ssm.time_step_rank"
/* The tensors show which layers are recurrent, so an interval that is wrong is refused. */
#define QWEN35_IDLE IMAGE_KEYS "|attention.recurrent_layers"
#define NORMALIZES "{'norm_topk_prob': true}"

static const dn_gguf_architecture ARCHITECTURES[] = {
    {"llama", "llama", "{}", MIXTRAL_NAMES, .pairs_rows = true},
    {"mistral3", "ministral3", "{}", .pairs_rows = true},
    {"smollm3", "smollm3", "{}", .pairs_rows = true},
    {"qwen2", "qwen2", "{}"},
    {"qwen2vl", "qwen2", "{}", .idle_keys = IMAGE_KEYS},
    {"qwen3", "qwen3", "{}"},
    {"qwen3vl", "qwen3", "{}", .idle_keys = IMAGE_KEYS},
    {"qwen3moe", "qwen3_moe", NORMALIZES, .keys = QWEN_MOE_KEYS},
    {"qwen3vlmoe", "qwen3_moe", NORMALIZES, .keys = QWEN_MOE_KEYS, .idle_keys = IMAGE_KEYS},
    {"qwen35", "qwen3_5_text", "{}", QWEN35_NAMES, QWEN35_KEYS, QWEN35_IDLE, .shifts_norms = true},
    {"qwen35moe", "qwen3_5_moe_text", "{}", QWEN35_NAMES, QWEN35_KEYS, QWEN35_IDLE,
     .shifts_norms = true},
    {"glm4moe", "glm4_moe",
     "{'first_k_dense_replace': 0, 'n_shared_experts': 0, 'norm_topk_prob': false}", GLM_NAMES,
     GLM_KEYS},
    {"minimax-m2", "minimax_m2", "{}", MIXTRAL_NAMES, .idle_keys = "expert_feed_forward_length"},
    {"phi3", "phi3", "{}", PHI3_NAMES, WINDOW_KEYS},
    {"gemma", "gemma", "{}", .shifts_norms = true},
    {"gemma3", "gemma3_text", "{}", GEMMA3_NAMES, GEMMA3_KEYS, .shifts_norms = true},
    {"gemma4", "gemma4_text", "{'hidden_size_per_layer_input': 0}", GEMMA4_NAMES, GEMMA4_KEYS},
    {"granite", "granite", "{}", NULL, GRANITE_KEYS, GRANITE_IDLE, .pairs_rows = true},
    {"granitemoe", "granitemoe", "{}", GRANITE_NAMES, GRANITE_KEYS, GRANITE_IDLE,
     .pairs_rows = true},
    {"gpt-oss", "gpt_oss", "{'attention_bias': true, 'rope_scaling': {'truncate': false}}",
     GPT_OSS_NAMES, WINDOW_KEYS, "expert_feed_forward_length"},
};

dunlin_status dn_gguf_find_architecture(const json_object *metadata,
                                        const dn_gguf_architecture **found, dunlin_error *error)
{
    static const char key[] = "general.architecture";
    const char *name = dn_json_text(metadata, key), *type = dn_json_text(metadata, "general.type");
    if (type && strcmp(type, "model") != 0)
        return dn_fail(error, DUNLIN_ERROR_UNSUPPORTED,
                       "general.type is %.40s, and Dunlin reads only whole models from GGUF",
                       dn_json_shown(dn_json_get(metadata, "general.type")));
    char known[400];
    size_t length = 0;
    for (*found = ARCHITECTURES; *found < ARCHITECTURES + DN_COUNT(ARCHITECTURES); ++*found) {
        if (name && strcmp(name, (*found)->name) == 0)
            return DUNLIN_OK;
        length += (size_t)snprintf(known + length, sizeof known - length, "%s%s",
                                   length ? ", " : "", (*found)->name);
    }
    return dn_fail(error, DUNLIN_ERROR_UNSUPPORTED,
                   "%s %.60s is not supported from GGUF, only %s; try the model's safetensors", key,
                   dn_json_shown(dn_json_get(metadata, key)), known);
}
