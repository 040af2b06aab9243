#include "text/tokenizer/added_config.h"

#include "base/utf8.h"
#include "checkpoint/gguf.h"

#include <stdlib.h>

const char *const dn_token_role_names[DN_TOKEN_ROLES] = {
    "bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"};

typedef struct {
    dn_fields fields;
    const dn_token_table *vocabulary;
    dn_added_tokens *added;
    json_object *roles; /* names such as "eos_token" to tokens, in the order of adding */
} gatherer;

typedef struct {
    dn_text_span content;
    dn_added_token flags;
} described_token;

/* A token is an object with flags, or a bare string, which is special. */
static described_token read_token(gatherer *g, const char *key, json_object *value, bool special)
{
    if (!json_object_is_type(value, json_type_object))
        return (described_token){dn_value_span(&g->fields, key, value), {.special = true}};
    dn_fields fields = {.object = value, .error = g->fields.error, .status = g->fields.status};
    described_token token = {dn_value_span(&fields, "content", dn_json_get(value, "content")), {0}};
    token.flags.special = dn_field_bool(&fields, "special", false) || special;
    token.flags.normalized = dn_field_bool(&fields, "normalized", !token.flags.special);
    token.flags.single_word = dn_field_bool(&fields, "single_word", false);
    token.flags.lstrip = dn_field_bool(&fields, "lstrip", false);
    token.flags.rstrip = dn_field_bool(&fields, "rstrip", false);
    if (fields.status != g->fields.status)
        dn_error_prefix(fields.error, "%.60s", key);
    g->fields.status = fields.status;
    return token;
}

static void put(gatherer *g, described_token token)
{
    dn_added_tokens_put(&g->fields, g->added, g->vocabulary, token.content, token.flags);
}

static const dn_added_token *find(const gatherer *g, dn_text_span content)
{
    int32_t index = dn_string_set_find(&g->added->contents, content);
    return index >= 0 ? &g->added->tokens[index] : NULL;
}

dunlin_status dn_read_added_tokens(const json_object *root, const dn_token_table *vocabulary,
                                   dn_added_tokens *added, dunlin_error *error)
{
    gatherer g = {
        .fields = {.object = root, .error = error}, .vocabulary = vocabulary, .added = added};
    json_object *list = dn_field_array(&g.fields, "added_tokens");
    for (size_t i = 0; i < dn_json_length(list); i++)
        put(&g, read_token(&g, "added_tokens", json_object_array_get_idx(list, i), false));
    return g.fields.status;
}

static void set_member(gatherer *g, json_object *object, const char *key, json_object *value)
{
    if (json_object_object_add(object, key, json_object_get(value)) != 0) {
        json_object_put(value);
        dn_fields_fail_memory(&g->fields);
    }
}

static bool is_custom_role(const char *key, const json_object *value)
{
    size_t length = strlen(key), suffix = strlen("_token");
    return length >= suffix && strcmp(key + length - suffix, "_token") == 0 &&
           (json_object_is_type(value, json_type_string) || dn_json_get(value, "content"));
}

static void gather_roles(gatherer *g, const json_object *config)
{
    json_object_iter member;
    for (size_t i = 0; i < DN_TOKEN_ROLES; i++) {
        json_object *value = dn_json_get(config, dn_token_role_names[i]);
        if (value)
            set_member(g, g->roles, dn_token_role_names[i], value);
    }
    json_object_object_foreachC(config, member)
    {
        if (is_custom_role(member.key, member.val))
            set_member(g, g->roles, member.key, member.val);
    }
    json_object *extra = dn_json_get(config, "extra_special_tokens");
    if (!json_object_is_type(extra, json_type_object))
        return;
    json_object_object_foreachC(extra, member)
    {
        set_member(g, g->roles, member.key, member.val);
    }
}

typedef struct {
    long id;
    json_object *token;
    const char *content; /* in place of `token`, from added_tokens.json */
} numbered_token;

static int compare_ids(const void *a, const void *b)
{
    long left = ((const numbered_token *)a)->id, right = ((const numbered_token *)b)->id;
    return (left > right) - (left < right);
}

static void note_token(gatherer *g, const char *key, json_object *value, dn_string_set *contents)
{
    if (value && dn_string_set_add(contents, read_token(g, key, value, false).content) < 0)
        dn_fields_fail_memory(&g->fields);
}

static void note_roles(gatherer *g, dn_string_set *contents)
{
    json_object_iter member;
    json_object_object_foreachC(g->roles, member)
    {
        note_token(g, member.key, member.val, contents);
    }
}

static void put_numbered(gatherer *g, json_object *value, const dn_string_set *with_role)
{
    static const char key[] = "added_tokens_decoder";
    dn_text_span content = read_token(g, key, value, false).content;
    put(g, read_token(g, key, value, dn_string_set_find(with_role, content) >= 0));
}

static void put_decoder_table(gatherer *g, json_object *table)
{
    size_t count = 0;
    numbered_token *sorted = calloc((size_t)json_object_object_length(table) + 1, sizeof *sorted);
    if (!sorted) {
        dn_fields_fail_memory(&g->fields);
        return;
    }
    json_object_iter member;
    json_object_object_foreachC(table, member)
    {
        char *end;
        sorted[count++] = (numbered_token){strtol(member.key, &end, 10), member.val};
        if (end == member.key || *end)
            dn_fields_fail(&g->fields, "added_tokens_decoder",
                           "added_tokens_decoder must have ids as keys, not \"%.60s\"", member.key);
    }
    qsort(sorted, count, sizeof *sorted, compare_ids);
    dn_string_set with_role = {0};
    note_roles(g, &with_role);
    for (size_t i = 0; i < count; i++)
        put_numbered(g, sorted[i].token, &with_role);
    dn_string_set_free(&with_role);
    free(sorted);
}

/* A token that has been added already keeps its flags, except that a role makes it special. */
static void put_special(gatherer *g, const char *key, json_object *value, bool is_role)
{
    described_token token = read_token(g, key, value, true);
    const dn_added_token *known = find(g, token.content);
    if (known) {
        token.flags = *known;
        token.flags.special = is_role;
    }
    put(g, token);
}

static const char *extra_tokens_key(const json_object *config)
{
    return dn_json_length(dn_json_get(config, "extra_special_tokens")) > 0
               ? "extra_special_tokens"
               : "additional_special_tokens";
}

static void put_extra_tokens(gatherer *g, const json_object *config)
{
    const char *key = extra_tokens_key(config);
    json_object *list = dn_json_get(config, key);
    for (size_t i = 0; i < dn_json_length(list); i++)
        put_special(g, key, json_object_array_get_idx(list, i), false);
}

static void note_extra_tokens(gatherer *g, const json_object *config, dn_string_set *contents)
{
    const char *key = extra_tokens_key(config);
    json_object *list = dn_json_get(config, key);
    for (size_t i = 0; i < dn_json_length(list); i++)
        note_token(g, key, json_object_array_get_idx(list, i), contents);
}

static void put_old_table(gatherer *g, const dn_tokenizer_config *files)
{
    json_object *table = files->old_added;
    size_t count = 0;
    numbered_token *sorted = calloc((size_t)json_object_object_length(table) + 1, sizeof *sorted);
    if (!sorted) {
        dn_fields_fail_memory(&g->fields);
        return;
    }
    json_object_iter member;
    json_object_object_foreachC(table, member)
    {
        size_t length = strlen(member.key);
        if (!json_object_is_type(member.val, json_type_int) ||
            dn_utf8_valid_length(member.key, length) < length)
            dn_fields_fail(&g->fields, "added_tokens", "each token must be UTF-8 and have an id");
        sorted[count++] = (numbered_token){json_object_get_int(member.val), .content = member.key};
    }
    qsort(sorted, count, sizeof *sorted, compare_ids);
    dn_string_set specials = {0};
    note_roles(g, &specials);
    note_extra_tokens(g, files->settings, &specials);
    note_extra_tokens(g, files->old_map, &specials);
    for (size_t i = 0; i < count; i++) {
        dn_text_span content = {sorted[i].content, strlen(sorted[i].content)};
        bool special = dn_string_set_find(&specials, content) >= 0;
        put(g, (described_token){content, {.special = special, .normalized = !special}});
    }
    dn_string_set_free(&specials);
    free(sorted);
}

static void apply(gatherer *g, const dn_tokenizer_config *files)
{
    json_object *config = files->settings, *old_map = files->old_map;
    json_object *table = dn_field_object(&g->fields, "added_tokens_decoder");
    /* The standard roles come first, whichever file fills them. */
    for (size_t i = 0; i < DN_TOKEN_ROLES; i++)
        set_member(g, g->roles, dn_token_role_names[i], NULL);
    gather_roles(g, config);
    if (old_map)
        gather_roles(g, old_map);
    if (table)
        put_decoder_table(g, table);
    if (files->old_added)
        put_old_table(g, files);
    json_object_iter member;
    json_object_object_foreachC(g->roles, member)
    {
        if (member.val)
            put_special(g, member.key, member.val, true);
    }
    put_extra_tokens(g, config);
    put_extra_tokens(g, old_map);
}

static int32_t id_of_role(gatherer *g, const char *role)
{
    json_object *value = dn_json_get(g->roles, role);
    const dn_added_token *token = value ? find(g, read_token(g, role, value, true).content) : NULL;
    return token ? token->id : -1;
}

dunlin_status dn_read_added_config(const dn_tokenizer_config *config,
                                   const dn_token_table *vocabulary, dn_added_tokens *added,
                                   int32_t roles[DN_TOKEN_ROLES], dunlin_error *error)
{
    gatherer g = {
        {.object = config->settings, .error = error}, vocabulary, added, json_object_new_object()};
    if (!g.roles)
        return dn_fail_memory(error);
    apply(&g, config);
    for (size_t i = 0; i < DN_TOKEN_ROLES; i++)
        roles[i] = id_of_role(&g, dn_token_role_names[i]);
    json_object_put(g.roles);
    return g.fields.status;
}

dunlin_status dn_tokenizer_config_load(const char *folder, bool only_vocabulary,
                                       dn_tokenizer_config *config, dunlin_error *error)
{
    *config = (dn_tokenizer_config){0};
    DN_TRY(dn_load_settings(folder, "tokenizer_config.json", &config->settings, error));
    if (!config->settings && !(config->settings = json_object_new_object()))
        return dn_fail_memory(error);
    if (dn_json_get(config->settings, "added_tokens_decoder"))
        return DUNLIN_OK;
    if (only_vocabulary)
        DN_TRY(dn_json_load_optional(folder, "added_tokens.json", &config->old_added, error));
    return dn_json_load_optional(folder, "special_tokens_map.json", &config->old_map, error);
}

void dn_tokenizer_config_free(dn_tokenizer_config *config)
{
    json_object_put(config->settings);
    json_object_put(config->old_map);
    json_object_put(config->old_added);
}
