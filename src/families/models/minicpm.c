/* MiniCPM3: latent attention and a plain MLP, with three constant factors. */
#include "families/models/models.h"

#include <math.h>

static const dn_default DEFAULTS[] = {{"max_position_embeddings", 32768},
                                      {"rms_norm_eps", 1e-5},
                                      {"tie_word_embeddings", 1},
                                      {"kv_lora_rank", 256},
                                      {"q_lora_rank", 768},
                                      {"qk_nope_head_dim", 64},
                                      {"qk_rope_head_dim", 32},
                                      {NULL}};

void dn_describe_minicpm3(dn_blueprint *blueprint)
{
    dn_model *model = &blueprint->model;
    dn_latent_block shape;
    blueprint->defaults = DEFAULTS;
    dn_read_decoder(blueprint, dn_read_latent(blueprint, &shape));
    dn_require_layer_types(blueprint, DN_FULL_LAYERS);
    shape.value_dim = dn_read_size(blueprint, "v_head_dim", model->width / blueprint->sizes.heads);
    double layers = (double)dn_max(blueprint->stored_layers, 1);
    model->embedding_scale = (float)dn_read_factor(blueprint, "scale_emb", 12);
    if (!dn_is_null(blueprint, "scale_depth"))
        blueprint->sizes.branch_scale =
            (float)(dn_read_factor(blueprint, "scale_depth", 1.4) / sqrt(layers));
    if (!dn_is_null(blueprint, "dim_model_base"))
        dn_scale_logits(blueprint,
                        dn_read_factor(blueprint, "dim_model_base", 256) / (double)model->width);
    for (size_t i = 0; dn_begin_layer(blueprint, i); i++) {
        dn_add_latent_attention(blueprint, &shape);
        dn_add_mlp(blueprint, dn_read_flag(blueprint, "mlp_bias", false));
    }
}
