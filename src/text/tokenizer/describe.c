#include "text/tokenizer/describe.h"

#include "text/tokenizer/added_config.h"
#include "text/tokenizer/parts.h"

#include <stdlib.h>

/* A name may hold NULs. */
static void append_name(dn_buffer *out, dn_text_span name)
{
    json_object *text = name.data ? json_object_new_string_len(name.data, (int)name.length) : NULL;
    out->failed |= name.data && !text;
    dn_json_append(out, text);
    json_object_put(text);
}

void dn_describe_tokenizer(const dn_tokenizer *tokenizer, dn_buffer *out)
{
    const dn_added_tokens *added = &tokenizer->added;
    size_t own = dn_token_table_size(&tokenizer->model.vocabulary);
    dn_buffer_printf(out, "\"vocab_size\":%zu,\"size\":%zu,", own, dn_tokenizer_size(tokenizer));
    for (size_t role = 0; role < DN_TOKEN_ROLES; role++)
        if (tokenizer->roles[role] >= 0)
            dn_buffer_printf(out, "\"%s_id\":%d,", dn_token_role_names[role],
                             tokenizer->roles[role]);
    dn_buffer_append_text(out, "\"added_tokens\":[");
    for (size_t i = 0; i < added->contents.list.count; i++) {
        dn_buffer_printf(out, "%s{\"id\":%d,\"special\":%s,\"content\":", i ? "," : "",
                         added->tokens[i].id, added->tokens[i].special ? "true" : "false");
        append_name(out, dn_string_at(&added->contents.list, i));
        dn_buffer_append_byte(out, '}');
    }
    dn_buffer_append_text(out, "],");
}

void dn_describe_vocabulary(const dn_tokenizer *tokenizer, dn_buffer *out)
{
    const dn_added_tokens *added = &tokenizer->added;
    size_t size = dn_tokenizer_size(tokenizer);
    dn_text_span *names = calloc(size + 1, sizeof *names);
    if (!names) {
        out->failed = true;
        return;
    }
    dn_token_table_name_ids(&tokenizer->model.vocabulary, names);
    for (size_t i = 0; i < added->contents.list.count; i++)
        names[added->tokens[i].id] = dn_string_at(&added->contents.list, i);
    dn_buffer_append_text(out, "\"tokens\":[");
    for (size_t id = 0; id < size; id++) {
        dn_buffer_append_text(out, id ? "," : "");
        append_name(out, names[id]);
    }
    dn_buffer_append_text(out, "],");
    free(names);
}

dunlin_status dn_describe_tokenizer_files(const char *folder, dn_buffer *out, dunlin_error *error)
{
    dn_tokenizer_config config;
    dunlin_status status = dn_tokenizer_config_load(folder, false, &config, error);
    dn_buffer_append_text(out, "\"tokenizer_config\":");
    dn_json_append(out, config.settings);
    dn_buffer_append_text(out, ",\"special_tokens_map\":");
    dn_json_append(out, config.old_map);
    dn_buffer_append_text(out, ",\"folder\":");
    dn_json_append_string(out, folder);
    dn_tokenizer_config_free(&config);
    return status;
}
