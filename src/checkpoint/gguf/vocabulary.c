#include "checkpoint/gguf/vocabulary.h"

#include "base/numbers.h"
#include "base/words.h"
#include "checkpoint/gguf/merges.h"
#include "checkpoint/gguf/patterns.h"

#include <stdlib.h>

#define KEY(name) "tokenizer.ggml." name
#define SPACE "\"▁\""

enum { MAX_TOKENS = 1 << 22 };

/* The file has one end token, and the others are known only by their texts. */
static const char END_TOKENS[] = "<|eot_id|> <|eom_id|> <|end_of_text|> <|im_end|> <|endoftext|> "
                                 "<|end|> <|return|> <|call|> <end_of_turn> <eos> "
                                 "<turn|> <|tool_response> "
                                 "<end_of_utterance> <｜end▁of▁sentence｜> ";

typedef struct {
    const dn_gguf *gguf;
    dn_fields fields; /* the metadata */
    dn_gguf_token *tokens;
    size_t count;
    bool is_sentencepiece;
    bool is_gemma4; /* which is that too, but lists its merges */
    dn_buffer *out;
} writing;

static dunlin_status read_tokens(writing *job)
{
    const dn_gguf *gguf = job->gguf;
    const dn_gguf_list *lists = gguf->lists;
    size_t count = lists[DN_GGUF_TOKENS].count, at = lists[DN_GGUF_TOKENS].start;
    size_t types = lists[DN_GGUF_TOKEN_TYPES].count, scores = lists[DN_GGUF_SCORES].count;
    if (count > MAX_TOKENS || (types && types != count) || (scores && scores != count))
        return dn_fail(
            job->fields.error, DUNLIN_ERROR_INVALID,
            KEY("tokens") " has %zu entries, for %zu types and %zu scores; the limit is %d", count,
            types, scores, MAX_TOKENS);
    job->tokens = calloc(count + 1, sizeof *job->tokens);
    if (!job->tokens)
        return dn_fail_memory(job->fields.error);
    for (; job->count < count; job->count++) {
        double type = types ? dn_gguf_number_at(gguf, DN_GGUF_TOKEN_TYPES, job->count) : 1;
        job->tokens[job->count] = (dn_gguf_token){
            dn_gguf_next_string(gguf, &at),
            scores ? dn_gguf_number_at(gguf, DN_GGUF_SCORES, job->count) : 0,
            type >= DN_TOKEN_NORMAL && type <= DN_TOKEN_BYTE ? (dn_gguf_token_type)type
                                                             : DN_TOKEN_NORMAL};
    }
    const char *model = dn_field_string(&job->fields, KEY("model"), "");
    job->is_gemma4 = strcmp(model, "gemma4") == 0;
    job->is_sentencepiece = job->is_gemma4 || strcmp(model, "llama") == 0;
    return job->fields.status;
}

/* -1 for none, which some files write as an id beyond the vocabulary. */
static int64_t id_of(writing *job, const char *key, int64_t in_sentencepiece)
{
    int64_t id = dn_field_integer(&job->fields, key, job->is_sentencepiece ? in_sentencepiece : -1,
                                  -1, INT64_MAX);
    return id < (int64_t)job->count ? id : -1;
}

static void write_token(const writing *job, int64_t id)
{
    if (id < 0)
        dn_buffer_append_text(job->out, "null");
    else
        dn_json_append_span(job->out, job->tokens[id].text);
}

static bool has_text(const dn_gguf_token *token, const char *text)
{
    return dn_text_span_equals(token->text, (dn_text_span){text, strlen(text)});
}

static void write_added_tokens(const writing *job, bool adds_space)
{
    const char *architecture = dn_json_text(job->gguf->metadata, "general.architecture");
    bool is_phi3 = job->is_sentencepiece && architecture && strcmp(architecture, "phi3") == 0;
    const char *comma = "";
    dn_buffer_append_text(job->out, "\"added_tokens\":[");
    for (size_t id = 0; id < job->count; id++) {
        const dn_gguf_token *token = &job->tokens[id];
        if (token->type < DN_TOKEN_UNKNOWN || token->type > DN_TOKEN_USER_DEFINED)
            continue;
        /* The converter makes Gemma 4's markers plain, so that llama.cpp prints them. */
        bool is_special = token->type != DN_TOKEN_USER_DEFINED ||
                          (job->is_gemma4 && memchr(token->text.data, '|', token->text.length));
        bool spells_spaces = !is_special && job->is_sentencepiece && !adds_space &&
                             memmem(token->text.data, token->text.length, "▁", strlen("▁"));
        /* Phi-3's markers take the blanks behind them, which the file does not say. */
        bool strips = is_phi3 && !has_text(token, "<unk>") && !has_text(token, "<s>") &&
                      !has_text(token, "<|endoftext|>");
        dn_buffer_printf(
            job->out,
            "%s{\"id\":%zu,\"special\":%s,\"normalized\":%s,\"rstrip\":%s,\"content\":", comma, id,
            is_special ? "true" : "false", spells_spaces ? "true" : "false",
            strips ? "true" : "false");
        write_token(job, (int64_t)id);
        dn_buffer_append_byte(job->out, '}');
        comma = ",";
    }
    dn_buffer_append_text(job->out, "],");
}

static void write_post_processor(writing *job, bool usually_adds_bos)
{
    int64_t bos = id_of(job, KEY("bos_token_id"), 1), eos = id_of(job, KEY("eos_token_id"), 2);
    bool opens = dn_field_bool(&job->fields, KEY("add_bos_token"), usually_adds_bos) && bos >= 0;
    bool closes = dn_field_bool(&job->fields, KEY("add_eos_token"), false) && eos >= 0;
    const char *before = opens ? "{\"SpecialToken\":{\"id\":\"bos\",\"type_id\":0}}," : "";
    const char *after = closes ? ",{\"SpecialToken\":{\"id\":\"eos\",\"type_id\":0}}" : "";
#define TEXT(id) "%s{\"Sequence\":{\"id\":\"" id "\",\"type_id\":0}}%s"
    dn_buffer_printf(job->out,
                     "\"post_processor\":{\"type\":\"TemplateProcessing\",\"single\":[" TEXT(
                         "A") "],"
                              "\"pair\":[" TEXT("A") "," TEXT(
                                  "B") "],\"special_tokens\":{"
                                       "\"bos\":{\"ids\":[%d]},\"eos\":{\"ids\":[%d]}}},",
                     before, after, before, after, before, after, opens ? (int)bos : 0,
                     closes ? (int)eos : 0);
}

/* Leaves the model open, for its merges. */
static void write_model(const writing *job)
{
    const char *comma = "";
    dn_buffer_append_text(job->out, "\"model\":{\"type\":\"BPE\",\"vocab\":{");
    for (size_t id = 0; id < job->count; id++) {
        if (job->tokens[id].type == DN_TOKEN_UNUSED)
            continue;
        dn_buffer_append_text(job->out, comma);
        write_token(job, (int64_t)id);
        dn_buffer_printf(job->out, ":%zu", id);
        comma = ",";
    }
    dn_buffer_append_text(job->out, "},\"merges\":[");
}

static dunlin_status copy_merges(const writing *job)
{
    dn_gguf_list merges = job->gguf->lists[DN_GGUF_MERGES];
    if (!merges.count)
        return dn_fail(job->fields.error, DUNLIN_ERROR_INVALID, "it has no " KEY("merges"));
    for (size_t i = 0; i < merges.count; i++) {
        dn_buffer_append_text(job->out, i ? "," : "");
        dn_json_append_span(job->out, dn_gguf_next_string(job->gguf, &merges.start));
    }
    return DUNLIN_OK;
}

static dunlin_status write_sentencepiece(writing *job)
{
    bool adds_space = dn_field_bool(&job->fields, KEY("add_space_prefix"), true);
    write_added_tokens(job, adds_space);
    write_post_processor(job, true);
    dn_buffer_printf(
        job->out,
        "\"normalizer\":{\"type\":\"Sequence\",\"normalizers\":[%s"
        "{\"type\":\"Replace\",\"pattern\":{\"String\":\" \"},\"content\":" SPACE "}]},"
        "\"decoder\":{\"type\":\"Sequence\",\"decoders\":["
        "{\"type\":\"Replace\",\"pattern\":{\"String\":" SPACE "},\"content\":\" \"},"
        "{\"type\":\"ByteFallback\"},{\"type\":\"Fuse\"}%s]},",
        adds_space ? "{\"type\":\"Prepend\",\"prepend\":" SPACE "}," : "",
        adds_space ? ",{\"type\":\"Strip\",\"content\":\" \",\"start\":1,\"stop\":0}" : "");
    write_model(job);
    DN_TRY(job->is_gemma4
               ? copy_merges(job)
               : dn_gguf_write_merges(job->tokens, job->count, job->out, job->fields.error));
    dn_buffer_append_text(job->out, "],\"byte_fallback\":true,\"fuse_unk\":true,\"unk_token\":");
    write_token(job, id_of(job, KEY("unknown_token_id"), 0));
    return DUNLIN_OK;
}

static dunlin_status refuse(const writing *job, const char *key)
{
    return dn_fail(job->fields.error, DUNLIN_ERROR_UNSUPPORTED,
                   "%s is %.60s, which is not supported; name the original model as the tokenizer",
                   key, dn_json_shown(dn_json_get(job->gguf->metadata, key)));
}

static dunlin_status write_byte_level(writing *job)
{
    const dn_gguf_splitting *splitting =
        dn_gguf_splitting_named(dn_field_string(&job->fields, KEY("pre"), ""));
    if (!splitting)
        return refuse(job, KEY("pre"));
    write_added_tokens(job, false);
    write_post_processor(job, splitting->adds_bos);
    dn_buffer_printf(job->out,
                     "\"normalizer\":%s,\"decoder\":{\"type\":\"ByteLevel\"},"
                     "\"pre_tokenizer\":{\"type\":\"Sequence\",\"pretokenizers\":[",
                     splitting->composes ? "{\"type\":\"NFC\"}" : "null");
    for (size_t i = 0; i < DN_COUNT(splitting->patterns) && splitting->patterns[i]; i++) {
        dn_buffer_append_text(
            job->out, "{\"type\":\"Split\",\"behavior\":\"Isolated\",\"pattern\":{\"Regex\":");
        dn_json_append_string(job->out, splitting->patterns[i]);
        dn_buffer_append_text(job->out, "}},");
    }
    dn_buffer_append_text(
        job->out, "{\"type\":\"ByteLevel\",\"add_prefix_space\":false,\"use_regex\":false}]},");
    write_model(job);
    DN_TRY(copy_merges(job));
    dn_buffer_printf(job->out, "],\"ignore_merges\":%s",
                     splitting->takes_whole_words ? "true" : "false");
    return DUNLIN_OK;
}

static dunlin_status write_tokenizer(writing *job)
{
    if (!job->is_sentencepiece &&
        strcmp(dn_field_string(&job->fields, KEY("model"), ""), "gpt2") != 0)
        return refuse(job, KEY("model"));
    DN_TRY(job->is_sentencepiece ? write_sentencepiece(job) : write_byte_level(job));
    dn_buffer_append_byte(job->out, '}');
    return DUNLIN_OK;
}

static void write_templates(const writing *job)
{
    static const char key[] = "tokenizer.chat_template";
    const size_t length = sizeof key - 1;
    size_t count = 0;
    json_object_iter entry;
    json_object_object_foreachC(job->gguf->metadata, entry)
    {
        if (strncmp(entry.key, key, length) != 0 || (entry.key[length] && entry.key[length] != '.'))
            continue;
        dn_buffer_append_text(job->out, count++ ? ",{\"name\":" : ",\"chat_template\":[{\"name\":");
        dn_json_append_string(job->out, entry.key[length] ? entry.key + length + 1 : "default");
        dn_buffer_append_text(job->out, ",\"template\":");
        dn_json_append(job->out, entry.val);
        dn_buffer_append_byte(job->out, '}');
    }
    dn_buffer_append_text(job->out, count ? "]" : "");
}

static dunlin_status write_tokenizer_config(writing *job)
{
    static const struct {
        const char *role, *key;
        int64_t in_sentencepiece;
    } roles[] = {{"bos_token", KEY("bos_token_id"), 1},
                 {"eos_token", KEY("eos_token_id"), 2},
                 {"unk_token", KEY("unknown_token_id"), -1},
                 {"pad_token", KEY("padding_token_id"), -1}};
    dn_buffer_append_text(job->out, "\"tokenizer_class\":\"PreTrainedTokenizerFast\"");
    for (size_t i = 0; i < DN_COUNT(roles); i++) {
        int64_t id = id_of(job, roles[i].key, roles[i].in_sentencepiece);
        if (id < 0 || job->tokens[id].type == DN_TOKEN_UNUSED)
            continue;
        dn_buffer_printf(job->out, ",\"%s\":", roles[i].role);
        write_token(job, id);
    }
    write_templates(job);
    return DUNLIN_OK;
}

static bool ends_a_reply(const dn_gguf_token *token)
{
    if (token->type != DN_TOKEN_CONTROL && token->type != DN_TOKEN_USER_DEFINED)
        return false;
    for (const char *end = END_TOKENS; *end; end = strchr(end, ' ') + 1)
        if (dn_text_span_equals(token->text, (dn_text_span){end, strcspn(end, " ")}))
            return true;
    return false;
}

static dunlin_status write_generation_config(writing *job)
{
    static const char *const sampling[][2] = {
        {"general.sampling.temp", "temperature"},
        {"general.sampling.top_k", "top_k"},
        {"general.sampling.top_p", "top_p"},
        {"general.sampling.min_p", "min_p"},
        {"general.sampling.penalty_repeat", "repetition_penalty"}};
    for (size_t i = 0; i < DN_COUNT(sampling); i++)
        if (dn_json_get(job->gguf->metadata, sampling[i][0]))
            dn_buffer_printf(job->out, "\"%s\":%.7g,", sampling[i][1],
                             dn_field_number(&job->fields, sampling[i][0], 0, -1, 1e6));
    int64_t eos = id_of(job, KEY("eos_token_id"), 2), eot = id_of(job, KEY("eot_token_id"), -1),
            eom = id_of(job, KEY("eom_token_id"), -1);
    /* In Harmony, <|end|> ends only one of a reply's messages. */
    bool is_harmony = false;
    for (size_t id = 0; id < job->count; id++)
        is_harmony |= has_text(&job->tokens[id], "<|return|>");
    const char *comma = "";
    dn_buffer_append_text(job->out, "\"eos_token_id\":[");
    for (int64_t id = 0; id < (int64_t)job->count; id++) {
        const dn_gguf_token *token = &job->tokens[id];
        if (id != eos && ((id != eot && id != eom && !ends_a_reply(token)) ||
                          (is_harmony && has_text(token, "<|end|>"))))
            continue;
        dn_buffer_printf(job->out, "%s%d", comma, (int)id);
        comma = ",";
    }
    dn_buffer_append_byte(job->out, ']');
    return DUNLIN_OK;
}

static dunlin_status write_object(const dn_gguf *gguf, dunlin_status (*write_members)(writing *),
                                  dn_buffer *json, dunlin_error *error)
{
    writing job = {gguf, {gguf->metadata, error}, .out = json};
    dunlin_status status = read_tokens(&job);
    dn_buffer_append_byte(json, '{');
    if (status == DUNLIN_OK)
        status = write_members(&job);
    dn_buffer_append_byte(json, '}');
    free(job.tokens);
    DN_TRY(status);
    return json->failed ? dn_fail_memory(error) : job.fields.status;
}

dunlin_status dn_gguf_write_tokenizer(const dn_gguf *gguf, dn_buffer *json, dunlin_error *error)
{
    return write_object(gguf, write_tokenizer, json, error);
}

dunlin_status dn_gguf_write_tokenizer_config(const dn_gguf *gguf, dn_buffer *json,
                                             dunlin_error *error)
{
    return write_object(gguf, write_tokenizer_config, json, error);
}

dunlin_status dn_gguf_write_generation_config(const dn_gguf *gguf, dn_buffer *json,
                                              dunlin_error *error)
{
    return write_object(gguf, write_generation_config, json, error);
}
