#include "grammar/marker.h"

#include "grammar/automaton.h"

#include <string.h>

static const dn_token_text *special_token_at(const dn_vocabulary *vocabulary, const char *text,
                                             size_t length)
{
    for (size_t i = 0; i < vocabulary->special_count; i++) {
        const dn_token_text *token = &vocabulary->tokens[vocabulary->special[i]];
        if (token->length <= length && memcmp(token->bytes, text, token->length) == 0)
            return token;
    }
    return NULL;
}

dn_expr dn_marker(dn_graph *graph, const dn_vocabulary *vocabulary, const char *text, size_t length)
{
    dn_expr all = DN_EMPTY;
    for (size_t at = 0, taken; at < length && dn_graph_spend(graph, vocabulary->special_count / 8);
         at += taken) {
        const dn_token_text *token = special_token_at(vocabulary, text + at, length - at);
        taken = token ? token->length : 1;
        dn_expr whole =
            token ? dn_symbol(graph, DN_FIRST_TOKEN_SYMBOL + (uint32_t)token->id) : DN_NOTHING;
        all = dn_then(graph, all, dn_either(graph, whole, dn_bytes(graph, text + at, taken)));
    }
    return all;
}

dn_expr dn_text_without(dn_graph *graph, dn_expr banned)
{
    dn_expr anything = dn_any_characters(graph, 0, DN_UNBOUNDED);
    return dn_except(graph, anything, DN_IN_ORDER(graph, anything, banned, anything));
}
