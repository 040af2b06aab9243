/* Multi-head latent attention, and the indexer that makes it sparse. */
#include "families/family.h"

/* The inner norms have this epsilon whatever the config says. */
static const float LATENT_EPSILON = 1e-6F;

dn_family_defaults dn_read_latent(dn_blueprint *blueprint, dn_latent_block *shape)
{
    *shape = (dn_latent_block){.expanded = blueprint->expands_latents};
    shape->rank = blueprint->sizes.latent_rank = dn_read_size(blueprint, "kv_lora_rank", 512);
    shape->query_rank = dn_read_count(blueprint, "q_lora_rank", 1536);
    shape->plain_dim = dn_read_size(blueprint, "qk_nope_head_dim", 128);
    shape->value_dim = dn_read_size(blueprint, "v_head_dim", 128);
    size_t rope_dims = dn_read_size(blueprint, "qk_rope_head_dim", 64);
    return (dn_family_defaults){.head_dim = shape->plain_dim + rope_dims,
                                .latent_rope_dims = rope_dims};
}

void dn_read_indexer(dn_blueprint *blueprint, dn_latent_block *shape)
{
    dn_indexer *indexer = &shape->indexer;
    indexer->chosen = dn_read_size(blueprint, "index_topk", 2048);
    indexer->heads = dn_read_units(blueprint, "index_n_heads");
    indexer->head_dim = dn_read_size(blueprint, "index_head_dim", 128);
    indexer->rope =
        dn_rope_paired(blueprint, dn_read_flag(blueprint, "indexer_rope_interleave", false));
    if (!shape->query_rank)
        dn_fields_fail(&blueprint->config, "q_lora_rank", "sparse attention needs a q_lora_rank");
    if (indexer->head_dim < blueprint->model.ropes[0].dims)
        dn_fields_fail(&blueprint->config, "index_head_dim",
                       "index_head_dim (%zu) must be at least qk_rope_head_dim (%zu)",
                       indexer->head_dim, blueprint->model.ropes[0].dims);
}

static dn_norm bind_inner_norm(dn_blueprint *blueprint, const char *name, size_t length)
{
    return (dn_norm){dn_bind_norm(blueprint, name, length).weight, LATENT_EPSILON};
}

static void bind_heads(dn_blueprint *blueprint, dn_latent_block *block)
{
    size_t N = block->heads, per_head = block->plain_dim + block->value_dim;
    dn_module up = {"self_attn.kv_b_proj.weight", .purpose = DN_UNCUT(DN_WEIGHT_LATENT_UP),
                    .rows = N * per_head, .columns = block->rank};
    block->key_up_N = dn_blueprint_array(blueprint, N, sizeof(dn_weight_id));
    block->value_up_N = dn_blueprint_array(blueprint, N, sizeof(dn_weight_id));
    for (size_t n = 0; n < N && dn_drawing(blueprint); n++) {
        dn_cut keys = {0, n * per_head, block->plain_dim, .transposed = !block->expanded};
        block->key_up_N[n] = dn_bind_cut(blueprint, up, keys).matrix;
    }
    for (size_t n = 0; n < N && dn_drawing(blueprint); n++) {
        dn_cut values = {0, n * per_head + block->plain_dim, block->value_dim};
        block->value_up_N[n] = dn_bind_cut(blueprint, up, values).matrix;
    }
}

static void bind_indexer(dn_blueprint *blueprint, dn_indexer *indexer, size_t query_rank)
{
    size_t D = blueprint->model.width, N = indexer->heads, H = indexer->head_dim;
    if (indexer->reuses) {
        dn_skip_tensors(blueprint, "self_attn.indexer.", "its layer reuses an earlier choice");
        return;
    }
    dn_purpose whole = DN_UNCUT(DN_WEIGHT_INTO_ATTENTION);
    dn_module weights = {"self_attn.indexer.weights_proj.weight", .purpose = whole, .rows = N,
                         .columns = D, .stays_float = true};
    indexer->query =
        dn_bind_linear(blueprint, "self_attn.indexer.wq_b", whole, N * H, query_rank, false);
    indexer->key = dn_bind_linear(blueprint, "self_attn.indexer.wk", whole, H, D, false);
    indexer->weights = dn_bind_cut(blueprint, weights, (dn_cut){.rows = N});
    indexer->key_norm = bind_inner_norm(blueprint, "self_attn.indexer.k_norm.weight", H);
    indexer->key_norm.bias =
        dn_bind_vector(blueprint, "self_attn.indexer.k_norm.bias", DN_UNCUT(DN_WEIGHT_BIAS), H);
}

void dn_add_latent_attention(dn_blueprint *blueprint, const dn_latent_block *shape)
{
    size_t D = blueprint->model.width, N = blueprint->sizes.heads;
    size_t R = shape->rank, Q = shape->query_rank;
    bool bias = dn_field_bool(&blueprint->config, "attention_bias", false);
    dn_purpose to_latent = DN_UNCUT(DN_WEIGHT_INTO_ATTENTION);
    dn_add_attention_norm(blueprint);
    dn_latent_block *block = &dn_add_block(blueprint, DN_LATENT_BLOCK)->latent;
    *block = *shape;
    block->heads = N;
    block->scale = blueprint->sizes.attention_scale;
    if (Q) {
        block->query_down = dn_bind_linear(blueprint, "self_attn.q_a_proj", to_latent, Q, D, bias);
        block->query_norm = bind_inner_norm(blueprint, "self_attn.q_a_layernorm.weight", Q);
    }
    block->query = dn_bind_linear(blueprint, Q ? "self_attn.q_b_proj" : "self_attn.q_proj",
                                  DN_TO_HEADS, N * blueprint->sizes.head_dim, Q ? Q : D, false);
    block->latent = dn_bind_linear(blueprint, "self_attn.kv_a_proj_with_mqa", to_latent,
                                   R + blueprint->model.ropes[0].dims, D, bias);
    block->latent_norm = bind_inner_norm(blueprint, "self_attn.kv_a_layernorm.weight", R);
    bind_heads(blueprint, block);
    block->output =
        dn_bind_linear(blueprint, "self_attn.o_proj", DN_FROM_HEADS, D, N * block->value_dim, bias);
    if (block->indexer.chosen)
        bind_indexer(blueprint, &block->indexer, Q);
}
