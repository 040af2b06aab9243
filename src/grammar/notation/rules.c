#include "grammar/notation/rules.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

bool dn_read_rule_name(dn_cursor *cursor, const char *others, dn_rule_name name)
{
    const char *start = cursor->at;
    while (cursor->at < cursor->end && (size_t)(cursor->at - start) + 1 < sizeof(dn_rule_name) &&
           (isalnum((unsigned char)*cursor->at) || (*cursor->at && strchr(others, *cursor->at))))
        cursor->at++;
    snprintf(name, sizeof(dn_rule_name), "%.*s", (int)(cursor->at - start), start);
    return *name != '\0';
}

static json_object *find_rule(dn_rules *rules, const char *name)
{
    json_object *rule = dn_json_get(rules->exprs, name);
    if (rule || !dn_graph_ok(rules->graph))
        return rule;
    if (!rules->exprs)
        rules->exprs = json_object_new_object();
    rule = json_object_new_int(-(int32_t)dn_declare(rules->graph));
    return dn_json_set(rules->exprs, name, rule, &rules->graph->failure) == DUNLIN_OK ? rule : NULL;
}

dn_expr dn_use_rule(dn_rules *rules, const char *name)
{
    return (dn_expr)abs(json_object_get_int(find_rule(rules, name)));
}

bool dn_is_rule_defined(const dn_rules *rules, const char *name)
{
    return json_object_get_int(dn_json_get(rules->exprs, name)) > 0;
}

void dn_define_rule(dn_rules *rules, const char *name, dn_expr body)
{
    if (dn_is_rule_defined(rules, name))
        dn_graph_fail(rules->graph, "the rule %s is defined twice", name);
    dn_expr declared = dn_use_rule(rules, name);
    json_object_set_int(find_rule(rules, name), (int)declared);
    dn_define(rules->graph, declared, body);
}

void dn_finish_rules(dn_rules *rules)
{
    if (!rules->exprs)
        return;
    json_object_iter rule;
    json_object_object_foreachC(rules->exprs, rule)
    {
        if (json_object_get_int(rule.val) < 0)
            dn_graph_fail(rules->graph, "the rule %s is not defined", rule.key);
    }
    json_object_put(rules->exprs);
}
