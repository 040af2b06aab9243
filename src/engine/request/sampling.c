#include "engine/request/sampling.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "engine/options/table.h"

#include <math.h>
#include <stdlib.h>
#include <sys/random.h>

enum { MAX_BAD_WORDS = 1024, MAX_BAD_WORD_BYTES = 4096, MAX_IDS = 1 << 20 };
enum { MAX_END_TOKENS = 1024, MAX_LISTED = 128 };
static const double GREEDY_BELOW = 1e-5;

typedef struct {
    dn_fields fields;
    const dn_sampling_rules *rules;
} reader;

bool dn_ids_contain(const dn_ids *list, int32_t id)
{
    for (size_t i = 0; i < list->count; i++)
        if (list->ids[i] == id)
            return true;
    return false;
}

/* NULL after any failure, and for an empty list. */
static void *allocate(dn_fields *fields, size_t count, size_t item_bytes)
{
    if (fields->status != DUNLIN_OK || count == 0)
        return NULL;
    void *items = calloc(count, item_bytes);
    if (!items)
        dn_fields_fail_memory(fields);
    return items;
}

const char *const dn_default_sampling_keys[] = {
    "temperature",       "top_k", "top_p", "min_p", "repetition_penalty", "presence_penalty",
    "frequency_penalty", NULL};

/* Reads those keys. */
static void read_distribution(dn_fields *fields, dn_sampling *sampling)
{
    double temperature = dn_sampling_number(fields, "temperature", sampling->temperature);
    sampling->temperature = temperature < GREEDY_BELOW ? 0 : (float)temperature;
    int64_t top_k = dn_sampling_integer(fields, "top_k", (int64_t)sampling->top_k);
    sampling->top_k = top_k < 0 ? 0 : (size_t)top_k;
    sampling->top_p = (float)dn_sampling_number(fields, "top_p", sampling->top_p);
    sampling->min_p = (float)dn_sampling_number(fields, "min_p", sampling->min_p);
    sampling->repetition_penalty =
        (float)dn_sampling_number(fields, "repetition_penalty", sampling->repetition_penalty);
    sampling->presence_penalty =
        (float)dn_sampling_number(fields, "presence_penalty", sampling->presence_penalty);
    sampling->frequency_penalty =
        (float)dn_sampling_number(fields, "frequency_penalty", sampling->frequency_penalty);
}

dunlin_status dn_sampling_read_defaults(dn_sampling_rules *rules, json_object *generation_config,
                                        dunlin_error *error)
{
    dn_fields fields = {generation_config, error, DUNLIN_OK};
    rules->defaults = (dn_sampling){.temperature = 1, .top_p = 1, .repetition_penalty = 1};
    read_distribution(&fields, &rules->defaults);
    rules->defaults.max_tokens =
        (size_t)dn_field_integer(&fields, "max_new_tokens", -1, 0, INT64_MAX);
    if (fields.status != DUNLIN_OK)
        dn_error_prefix(error, "generation config");
    return fields.status;
}

dunlin_status dn_sampling_add_end_token(dn_sampling_rules *rules, int64_t token,
                                        dunlin_error *error)
{
    dn_ids *ends = &rules->end_tokens;
    if (token < 0 || (size_t)token >= rules->vocab || dn_ids_contain(ends, (int32_t)token))
        return DUNLIN_OK;
    int32_t *ids = reallocarray(ends->ids, ends->count + 1, sizeof *ids);
    if (!ids)
        return dn_fail_memory(error);
    ids[ends->count++] = (int32_t)token;
    ends->ids = ids;
    return DUNLIN_OK;
}

dunlin_status dn_sampling_add_end_tokens(dn_sampling_rules *rules, json_object *config,
                                         dunlin_error *error)
{
    json_object *value = dn_json_get(config, "eos_token_id");
    bool is_list = json_object_is_type(value, json_type_array);
    size_t count = is_list ? json_object_array_length(value) : value != NULL;
    if (count > MAX_END_TOKENS)
        return dn_fail_field(error, "eos_token_id", "eos_token_id has %zu entries; the limit is %d",
                             count, MAX_END_TOKENS);
    for (size_t i = 0; i < count; i++) {
        json_object *id = is_list ? json_object_array_get_idx(value, i) : value;
        if (!json_object_is_type(id, json_type_int))
            return dn_fail_field(error, "eos_token_id",
                                 "eos_token_id must be a token id or a list of them, not %.60s",
                                 dn_json_shown(value));
        DN_TRY(dn_sampling_add_end_token(rules, json_object_get_int64(id), error));
    }
    return DUNLIN_OK;
}

static size_t list_length(dn_fields *fields, const char *key, json_object *list, size_t most)
{
    size_t length = dn_json_length(list);
    if (length > most)
        dn_fields_fail(fields, key, "%s has %zu entries; the limit is %zu", key, length, most);
    return length;
}

static int32_t check_token(reader *in, const char *key, int64_t id, const char *spelling)
{
    if (id < 0 || (size_t)id >= in->rules->vocab)
        dn_fields_fail(&in->fields, key, "%s must have token ids from 0 to %zu, not %.40s", key,
                       in->rules->vocab - 1, spelling);
    return (int32_t)id;
}

static dn_ids read_ids(reader *in, const char *key)
{
    json_object *list = dn_field_array(&in->fields, key);
    size_t length = list_length(&in->fields, key, list, MAX_IDS);
    dn_ids result = {allocate(&in->fields, length, sizeof(int32_t)), 0};
    for (; result.ids && result.count < length; result.count++) {
        json_object *item = json_object_array_get_idx(list, result.count);
        int64_t id = json_object_is_type(item, json_type_int) ? json_object_get_int64(item) : -1;
        result.ids[result.count] = check_token(in, key, id, dn_json_shown(item));
    }
    return result;
}

static void read_allowed(reader *in, dn_sampling *sampling)
{
    static const char key[] = "allowed_token_ids";
    dn_ids list = read_ids(in, key);
    if (dn_json_get(in->fields.object, key) && list.count == 0)
        dn_fields_fail(&in->fields, key, "%s must not be empty", key);
    sampling->mask_words = dn_divide_up(in->rules->vocab, 64);
    sampling->allowed =
        allocate(&in->fields, list.count ? sampling->mask_words : 0, sizeof(uint64_t));
    for (size_t i = 0; sampling->allowed && i < list.count; i++)
        dn_mask_allow(sampling->allowed, (size_t)list.ids[i]);
    free(list.ids);
}

static void read_biases(reader *in, dn_sampling *sampling)
{
    static const char key[] = "logit_bias";
    json_object *map = dn_field_object(&in->fields, key);
    size_t count = map ? (size_t)json_object_object_length(map) : 0;
    sampling->biases = allocate(&in->fields, count, sizeof(dn_bias));
    if (!sampling->biases)
        return;
    json_object_iter entry;
    json_object_object_foreachC(map, entry)
    {
        char *end;
        int64_t id = strtoll(entry.key, &end, 10);
        double bias = json_object_get_double(entry.val);
        if (isnan(bias) || (!json_object_is_type(entry.val, json_type_int) &&
                            !json_object_is_type(entry.val, json_type_double)))
            dn_fields_reject(&in->fields, key, "an object of numbers", entry.val);
        sampling->biases[sampling->bias_count++] =
            (dn_bias){check_token(in, key, *end || end == entry.key ? -1 : id, entry.key),
                      (float)fmin(fmax(bias, -100), 100)};
    }
}

static void need_tokenizer(reader *in, const char *key)
{
    if (!in->rules->tokenizer)
        dn_fields_fail(&in->fields, key, "%s needs a tokenizer, and this model has none", key);
}

/* A word is banned both at the start of a text and after a space. */
static void ban_word(reader *in, json_object *word, dn_sampling *sampling)
{
    const char *text = json_object_get_string(word);
    size_t length = (size_t)json_object_get_string_len(word);
    size_t lead = length ? strspn(text, " \t\n\r") : 0;
    if (length == lead || length > MAX_BAD_WORD_BYTES) {
        dn_fields_reject(&in->fields, "bad_words", "a list of words of up to 4096 bytes", word);
        return;
    }
    char spaced[MAX_BAD_WORD_BYTES + 1] = " ";
    memcpy(spaced + 1, text + lead, length - lead);
    for (size_t skip = 0; skip < 2 && in->fields.status == DUNLIN_OK; skip++) {
        dn_ids *ids = &sampling->bad_words[sampling->bad_word_count++];
        in->fields.status =
            dn_tokenize(in->rules->tokenizer, spaced + skip, length - lead + 1 - skip, false,
                        &ids->ids, &ids->count, in->fields.error);
    }
}

static void read_bad_words(reader *in, dn_sampling *sampling)
{
    json_object *list = dn_field_array(&in->fields, "bad_words");
    size_t count = list_length(&in->fields, "bad_words", list, MAX_BAD_WORDS);
    if (count)
        need_tokenizer(in, "bad_words");
    sampling->bad_words = allocate(&in->fields, 2 * count, sizeof(dn_ids));
    for (size_t i = 0; sampling->bad_words && i < count && in->fields.status == DUNLIN_OK; i++)
        ban_word(in, json_object_array_get_idx(list, i), sampling);
}

static bool read_logprobs(reader *in, const char *key, size_t *alternatives)
{
    const dn_sampling_rules *rules = in->rules;
    int64_t count = dn_sampling_integer(&in->fields, key, 0);
    size_t wanted = count < 0 ? rules->vocab : (size_t)count;
    if (wanted > rules->max_logprobs)
        dn_fields_fail(&in->fields, key, "%s asks for %zu alternatives, but max_logprobs is %zu",
                       key, wanted, rules->max_logprobs);
    *alternatives = dn_min(wanted, rules->vocab);
    return dn_json_get(in->fields.object, key) != NULL;
}

static void read_listed(reader *in, dn_sampling *sampling)
{
    static const char key[] = "logprob_token_ids";
    size_t count = list_length(&in->fields, key, dn_field_array(&in->fields, key), MAX_LISTED);
    if (count == 0)
        return;
    if (sampling->wants_logprobs && sampling->top_logprobs != count)
        dn_fields_fail(&in->fields, key, "beside %zu %s, logprobs must be %zu or left out", count,
                       key, count);
    sampling->listed = read_ids(in, key);
    sampling->wants_logprobs = true;
    sampling->top_logprobs = count;
}

/* Beams go by the model's own log-probabilities, so nothing that shapes a draw applies to them. */
static void read_beams(reader *in, dn_sampling *sampling)
{
    dn_fields *fields = &in->fields;
    sampling->length_penalty = dn_sampling_number(fields, "length_penalty", 1);
    if (!sampling->searches_beams) {
        if (sampling->length_penalty != 1)
            dn_fields_fail(fields, "length_penalty", "length_penalty needs use_beam_search");
        return;
    }
    const struct {
        const char *key;
        bool has_effect;
    } others[] = {{"stop", sampling->stop_strings.count > 0},
                  {"min_tokens", sampling->min_tokens > 0},
                  {"presence_penalty", sampling->presence_penalty != 0},
                  {"frequency_penalty", sampling->frequency_penalty != 0},
                  {"repetition_penalty", sampling->repetition_penalty != 1},
                  {"logit_bias", sampling->bias_count > 0},
                  {"bad_words", sampling->bad_word_count > 0},
                  {"allowed_token_ids", true},
                  {"structured_outputs", true},
                  {"logprob_token_ids", sampling->listed.count > 0}};
    for (size_t i = 0; i < DN_COUNT(others); i++)
        if (others[i].has_effect && dn_json_get(fields->object, others[i].key))
            dn_fields_fail(fields, others[i].key, "%s cannot be combined with use_beam_search",
                           others[i].key);
    if (2 * sampling->choices > in->rules->vocab)
        dn_fields_fail(fields, "n", "n is %zu, but beams may be at most half of the %zu tokens",
                       sampling->choices, in->rules->vocab);
    sampling->temperature = sampling->presence_penalty = sampling->frequency_penalty = 0;
    sampling->repetition_penalty = 1;
    sampling->scores = (dn_score_mode){0};
}

static uint64_t read_seed(dn_fields *fields)
{
    int64_t seed = dn_sampling_integer(fields, "seed", -1);
    if (seed == -1 && getrandom(&seed, sizeof seed, 0) != sizeof seed)
        seed = (int64_t)(dn_now() * 1e9);
    return (uint64_t)seed;
}

static void read_lengths(reader *in, dn_sampling *sampling)
{
    static const char *const sides[] = {"left", "right"};
    dn_fields *fields = &in->fields;
    sampling->choices = (size_t)dn_sampling_integer(fields, "n", 1);
    sampling->searches_beams = dn_field_bool(fields, "use_beam_search", false);
    if (sampling->choices > 1 && sampling->temperature == 0 && !sampling->searches_beams)
        dn_fields_fail(fields, "n", "n must be 1 when using greedy sampling, not %zu",
                       sampling->choices);
    sampling->max_tokens = (size_t)dn_sampling_integer(fields, "max_tokens", -1);
    sampling->min_tokens = (size_t)dn_sampling_integer(fields, "min_tokens", 0);
    if (sampling->min_tokens > sampling->max_tokens)
        dn_fields_fail(fields, "min_tokens", "min_tokens (%zu) must be at most max_tokens (%zu)",
                       sampling->min_tokens, sampling->max_tokens);
    int64_t kept = dn_sampling_integer(fields, "truncate_prompt_tokens", INT64_MAX);
    sampling->truncates_end = dn_field_choice(fields, "truncation_side", 0, sides, DN_COUNT(sides));
    sampling->truncate_prompt = kept == INT64_MAX ? SIZE_MAX : (size_t)kept;
    if (kept == -1) {
        /* A max_tokens that no prompt leaves room for only says "as many as fit". */
        size_t context = in->rules->max_length;
        sampling->truncate_prompt =
            dn_max(context - (sampling->max_tokens < context ? sampling->max_tokens : 1), 1);
    }
}

dunlin_status dn_sampling_parse(const dn_sampling_rules *rules, json_object *options,
                                dn_sampling *sampling, dunlin_error *error)
{
    reader in = {{options, error, DUNLIN_OK}, rules};
    dn_fields *fields = &in.fields;
    *sampling = rules->defaults;
    read_distribution(fields, sampling);
    read_lengths(&in, sampling);
    sampling->seed = read_seed(fields);
    read_biases(&in, sampling);
    read_allowed(&in, sampling);
    read_bad_words(&in, sampling);

    sampling->stop_tokens = read_ids(&in, "stop_token_ids");
    sampling->end_tokens = &rules->end_tokens;
    sampling->ignore_eos = dn_field_bool(fields, "ignore_eos", false);
    sampling->include_stop = dn_field_bool(fields, "include_stop_str_in_output", false);
    sampling->skip_special_tokens = dn_field_bool(fields, "skip_special_tokens", true);
    dn_stop_strings_read(fields, &sampling->stop_strings);
    if (sampling->stop_strings.count)
        need_tokenizer(&in, "stop");

    sampling->wants_logprobs = read_logprobs(&in, "logprobs", &sampling->top_logprobs);
    sampling->wants_prompt_logprobs =
        read_logprobs(&in, "prompt_logprobs", &sampling->top_prompt_logprobs);
    sampling->scores = rules->scores;
    read_listed(&in, sampling);
    read_beams(&in, sampling);
    const char *shown = dn_field_string(fields, "shown_special_tokens", NULL);
    DN_TRY(fields->status);
    sampling->shown_special_tokens = shown ? strdup(shown) : NULL;
    if (shown && !sampling->shown_special_tokens)
        return dn_fail_memory(error);
    return DUNLIN_OK;
}

void dn_sampling_free(dn_sampling *sampling)
{
    free(sampling->shown_special_tokens);
    dn_guide_free(sampling->guide);
    free(sampling->biases);
    free(sampling->allowed);
    for (size_t i = 0; i < sampling->bad_word_count; i++)
        free(sampling->bad_words[i].ids);
    free(sampling->bad_words);
    free(sampling->stop_tokens.ids);
    free(sampling->listed.ids);
    dn_stop_strings_free(&sampling->stop_strings);
}
