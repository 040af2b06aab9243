#include "families/dummy_model.h"

#include "families/catalog.h"

dunlin_status dn_dummy_model_draw(dn_dummy_model *dummy, const char *config_json,
                                  bool expand_latents, uint64_t seed, dunlin_error *error)
{
    *dummy = (dn_dummy_model){0};
    dn_config *config = &dummy->config;
    DN_TRY(dn_json_parse(config_json, strlen(config_json), "the config", &config->json, error));
    DN_TRY(dn_config_prepare(config, NULL, error));
    config->is_headless = dn_config_cannot_generate(config->json);
    DN_TRY(dn_blueprint_draw(&dummy->blueprint, config, NULL, expand_latents, error));
    DN_TRY(dn_quantization_read(&dummy->quantization, NULL, config->json, error));
    DN_TRY(dn_weights_assume(&dummy->blueprint, &dummy->quantization, error));
    dn_weights_randomize(&dummy->blueprint, seed);
    return DUNLIN_OK;
}

void dn_dummy_model_free(dn_dummy_model *dummy)
{
    dn_blueprint_free(&dummy->blueprint);
    dn_quantization_free(&dummy->quantization);
    json_object_put(dummy->config.json);
    *dummy = (dn_dummy_model){0};
}
