/* MiniMax-M2: one norm over all queries and one over all keys, then experts behind a sigmoid. */
#include "families/models/models.h"

#include <stdio.h>

static const dn_default DEFAULTS[] = {{"num_key_value_heads", 8},
                                      {"head_dim", 128},
                                      {"max_position_embeddings", 196608},
                                      {"rope_theta", 5e6},
                                      {NULL}};

void dn_describe_minimax_m2(dn_blueprint *blueprint)
{
    blueprint->defaults = DEFAULTS;
    dn_require_value(blueprint, "use_qk_norm", "true");
    dn_require_value(blueprint, "qk_norm_type", "per_layer");
    dn_require_value(blueprint, "use_routing_bias", "true");
    dn_require_value(blueprint, "scoring_func", "sigmoid");
    dn_require_value(blueprint, "shared_intermediate_size", "0");
    dn_require_value(blueprint, "sliding_window", "");
    dn_read_decoder(blueprint, (dn_family_defaults){.partial_rotary = true});
    dn_require_layer_types(blueprint, DN_FULL_LAYERS);
    dn_read_routing(blueprint, "num_local_experts");
    blueprint->sizes.routing.sigmoid = true;
    for (size_t i = 0; dn_begin_layer(blueprint, i); i++) {
        dn_layer_is(blueprint, "attn_type_list", "1", "", true);
        dn_attention_block *block = dn_add_attention(blueprint, false, false);
        size_t H = block->head_dim;
        block->norms_span_heads = true;
        block->query_norm = dn_bind_norm(blueprint, "self_attn.q_norm.weight", block->heads * H);
        block->key_norm = dn_bind_norm(blueprint, "self_attn.k_norm.weight", block->kv_heads * H);

        const char *module;
        dn_experts_block *experts = dn_add_mixtral_experts(blueprint, &module);
        char name[64];
        snprintf(name, sizeof name, "%s.e_score_correction_bias", module);
        experts->correction_E =
            dn_bind_vector(blueprint, name, DN_UNCUT(DN_WEIGHT_BIAS), experts->routing.experts);
    }
}
