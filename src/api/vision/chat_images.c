#include "api/vision/chat_images.h"

#include "base/clock.h"
#include "base/interrupt.h"

#include <stdlib.h>

/* Beyond the context, since a prompt may be truncated, and its refusal tells its whole length. */
enum { MOST_SPELLED_TOKENS = 1 << 20 };
enum { LARGE_PIXELS = 16 << 20 };

static dn_text_span text_of(const dunlin_model *model, int32_t token)
{
    dn_text_span text;
    text.data = dn_token_bytes(model->tokenizer, token, &text.length);
    return text;
}

static dunlin_status check_size(const dunlin_model *model, const dn_image_tiling *tiling,
                                size_t total, dunlin_error *error)
{
    const dn_vision *vision = &model->vision;
    dn_step_limits decoder = model->plan.executor.limits, tower = vision->setup.limits;
    size_t tokens = dn_tiling_tile_tokens(tiling);
    size_t most = tower.tokens / vision->blueprint.model.encoding.merged;
    if (tokens > decoder.length || total > dn_max(decoder.length, MOST_SPELLED_TOKENS))
        return dn_fail_field(error, NULL,
                             "This model's maximum context length is %zu tokens, but the images up "
                             "to this one take %zu. Send smaller ones, or set mm_processor_kwargs.",
                             decoder.length, total);
    if (tokens > most || dn_tiling_windows(tiling) > tower.spans)
        return dn_fail_field(error, NULL,
                             "it takes %zu tokens, and the tower was opened with room for %zu; "
                             "send a smaller one, or set its size in mm_processor_kwargs",
                             tokens, most);
    if (vision->processor.intake.sees_ahead && tokens > decoder.tokens)
        return dn_fail_field(
            error, NULL, "its %zu tokens must run in one step, but max_num_batched_tokens is %zu",
            tokens, decoder.tokens);
    return DUNLIN_OK;
}

static dn_prompt_image *add_image(dn_image_reader *reader, const dn_chat_image *source)
{
    const dn_image_intake *intake = &reader->model->vision.processor.intake;
    if (!reader->images && !(reader->images = calloc(1, sizeof *reader->images)))
        return NULL;
    dn_prompt_images *images = reader->images;
    images->token = intake->token;
    images->sees_ahead = intake->sees_ahead;
    if (!dn_reserve(&images->items, &images->capacity, images->count + 1, sizeof *images->items))
        return NULL;
    images->items[images->count] =
        (dn_prompt_image){.message = source->message, .part = source->part};
    return &images->items[images->count++];
}

static dunlin_status expand(void *context, const dn_chat_image *source, dn_buffer *text,
                            dunlin_error *error)
{
    dn_image_reader *reader = context;
    const dunlin_model *model = reader->model;
    dn_processor processor = model->vision.processor;
    DN_TRY(dn_processor_adjust(&processor, reader->kwargs, error));
    dn_prompt_image *image = add_image(reader, source);
    if (!image)
        return dn_fail_memory(error);
    DN_TRY(dn_image_open_url(source->url, &image->file, error));
    dn_extent size = {(uint32_t)image->file.width, (uint32_t)image->file.height};
    DN_TRY(dn_processor_tile(&processor, size, &image->tiling, error));
    reader->tokens += dn_tiling_tokens(&image->tiling);
    DN_TRY(check_size(model, &image->tiling, reader->tokens, error));
    dn_image_spelling spelling = {text_of(model, processor.intake.token),
                                  text_of(model, processor.intake.opening),
                                  text_of(model, processor.intake.closing)};
    dn_processor_spell(&processor, &image->tiling, &spelling, text);
    return text->failed ? dn_fail_memory(error) : DUNLIN_OK;
}

const dn_chat_sight *dn_image_reader_start(dn_image_reader *reader, const dunlin_model *model,
                                           json_object *chat)
{
    const dn_vision *vision = &model->vision;
    *reader = (dn_image_reader){model, dn_json_get(chat, "mm_processor_kwargs")};
    if (!dn_has_sight(vision)) {
        reader->sight.refusal = vision->refusal.message;
        return &reader->sight;
    }
    dn_text_span placeholder = text_of(model, vision->processor.intake.placeholder);
    memcpy(reader->placeholder, placeholder.data, placeholder.length);
    reader->sight =
        (dn_chat_sight){reader->placeholder, model->options.most_images, expand, reader};
    return &reader->sight;
}

dunlin_status dn_image_reader_finish(const dn_image_reader *reader, const dunlin_prompt *prompt,
                                     dunlin_error *error)
{
    if (!reader->images)
        return DUNLIN_OK;
    size_t found = dn_count_token(prompt->tokens, prompt->token_count, reader->images->token);
    if (found == reader->tokens)
        return DUNLIN_OK;
    dn_text_span token = text_of(reader->model, reader->images->token);
    return dn_fail_field(error, "messages",
                         "the images fill %zu %.*s tokens, but the prompt has %zu; the template or "
                         "a message spells that token too",
                         reader->tokens, (int)token.length, token.data, found);
}

static dunlin_status digest_pixels(const dn_image *file, dn_page_key *digest, dunlin_error *error)
{
    dn_pixels pixels;
    DN_TRY(dn_image_decode(file, &pixels, error));
    dn_page_key size = {{pixels.width, pixels.height}};
    *digest = dn_page_key_extend(&size, pixels.rgb, pixels.width * pixels.height * DN_COLOURS);
    free(pixels.rgb);
    return DUNLIN_OK;
}

/* A file of a few kilobytes may take gigabytes to decode, so large images take turns. */
static dunlin_status digest_in_turn(dn_vision *vision, const dn_image *file, dn_page_key *digest,
                                    dunlin_error *error)
{
    if (file->width * file->height <= LARGE_PIXELS)
        return digest_pixels(file, digest, error);
    while (atomic_exchange(&vision->decodes_large_image, true)) {
        DN_TRY(dn_interrupt_check(error));
        dn_sleep_until(dn_now() + 0.005);
    }
    dunlin_status status = digest_pixels(file, digest, error);
    vision->decodes_large_image = false;
    return status;
}

/* A file is known only under one salt, or the time that this takes would tell of others' files. */
static dunlin_status identify(dn_vision *vision, const dn_page_key *salt, dn_prompt_image *image,
                              dunlin_error *error)
{
    dn_page_key file = dn_page_key_extend(salt, image->file.bytes, image->file.size);
    size_t entry = file.words[0] % DN_KNOWN_FILES;
    pthread_mutex_lock(&vision->lock);
    bool is_known = memcmp(&vision->known[entry].file, &file, sizeof file) == 0;
    dn_page_key pixels = vision->known[entry].pixels;
    pthread_mutex_unlock(&vision->lock);
    if (!is_known) {
        DN_TRY(digest_in_turn(vision, &image->file, &pixels, error));
        pthread_mutex_lock(&vision->lock);
        vision->known[entry].file = file;
        vision->known[entry].pixels = pixels;
        pthread_mutex_unlock(&vision->lock);
    }
    image->key = dn_page_key_extend(salt, &pixels, sizeof pixels);
    image->key = dn_page_key_extend(&image->key, &image->tiling, sizeof image->tiling);
    return DUNLIN_OK;
}

dunlin_status dn_identify_images(dunlin_model *model, dn_prompt *prompt, dunlin_error *error)
{
    for (size_t i = 0; prompt->images && i < prompt->images->count; i++) {
        dn_prompt_image *image = &prompt->images->items[i];
        dunlin_status status = identify(&model->vision, &prompt->salt, image, error);
        if (status != DUNLIN_OK) {
            dn_chat_image_blame(&(dn_chat_image){.message = image->message, .part = image->part},
                                error);
            return status;
        }
    }
    return DUNLIN_OK;
}
