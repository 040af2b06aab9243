/* The families, each of which draws a blueprint from its config. For a blueprint with a target,
 * one whose checkpoints have a multi-token-prediction layer draws that instead. */
#ifndef DUNLIN_FAMILIES_MODELS_MODELS_H
#define DUNLIN_FAMILIES_MODELS_MODELS_H

#include "families/family.h"

void dn_describe_llama(dn_blueprint *blueprint);
void dn_describe_smollm3(dn_blueprint *blueprint);
void dn_describe_mllama(dn_blueprint *blueprint);
void dn_describe_mistral(dn_blueprint *blueprint);
void dn_describe_ministral3(dn_blueprint *blueprint);
void dn_describe_mixtral(dn_blueprint *blueprint);
void dn_describe_qwen2(dn_blueprint *blueprint);
void dn_describe_qwen2_vl(dn_blueprint *blueprint);
void dn_describe_mimo(dn_blueprint *blueprint);
void dn_describe_qwen3(dn_blueprint *blueprint);
void dn_describe_qwen3_moe(dn_blueprint *blueprint);
void dn_describe_qwen3_vl(dn_blueprint *blueprint);
void dn_describe_qwen3_vl_moe(dn_blueprint *blueprint);
void dn_describe_qwen3_next(dn_blueprint *blueprint);
void dn_describe_qwen3_5(dn_blueprint *blueprint);
void dn_describe_qwen3_5_moe(dn_blueprint *blueprint);
void dn_describe_phi3(dn_blueprint *blueprint);
void dn_describe_deepseek_v2(dn_blueprint *blueprint);
void dn_describe_deepseek_v3(dn_blueprint *blueprint);
void dn_describe_deepseek_v32(dn_blueprint *blueprint);
void dn_describe_glm4_moe(dn_blueprint *blueprint);
void dn_describe_glm4_moe_lite(dn_blueprint *blueprint);
void dn_describe_glm_moe_dsa(dn_blueprint *blueprint);
void dn_describe_gpt_oss(dn_blueprint *blueprint);
void dn_describe_gemma(dn_blueprint *blueprint);
void dn_describe_gemma3(dn_blueprint *blueprint);
void dn_describe_gemma4(dn_blueprint *blueprint);
void dn_describe_gemma4_unified(dn_blueprint *blueprint);
void dn_describe_granite(dn_blueprint *blueprint);
void dn_describe_granitemoe(dn_blueprint *blueprint);
void dn_describe_granitemoehybrid(dn_blueprint *blueprint);
void dn_describe_llama4(dn_blueprint *blueprint);
void dn_describe_minicpm3(dn_blueprint *blueprint);
void dn_describe_minimax_m2(dn_blueprint *blueprint);
void dn_describe_bert(dn_blueprint *blueprint);
void dn_describe_roberta(dn_blueprint *blueprint);

#endif
