/* The tree that a template is parsed into. */
#ifndef DUNLIN_TEXT_JINJA_SYNTAX_H
#define DUNLIN_TEXT_JINJA_SYNTAX_H

#include "text/jinja/operators.h"

/* Each comment shows which fields a kind uses. */
typedef enum {
    NODE_LITERAL,     /* value */
    NODE_NAME,        /* value */
    NODE_LIST,        /* [items] */
    NODE_TUPLE,       /* (items) */
    NODE_DICT,        /* {items}, keys and values in turn */
    NODE_ATTRIBUTE,   /* subject.value, with the method of that name in builtin */
    NODE_ITEM,        /* subject[operand] */
    NODE_SLICE,       /* subject[items], always three */
    NODE_CALL,        /* subject(items) */
    NODE_KEYWORD,     /* value=subject, as an argument or a parameter */
    NODE_FILTER,      /* subject|builtin(items), named value */
    NODE_TEST,        /* subject is builtin(items), named value */
    NODE_NOT,         /* not subject */
    NODE_SIGN,        /* operation subject */
    NODE_BINARY,      /* subject operation operand */
    NODE_COMPARISON,  /* subject items, each an operation and an operand */
    NODE_CONDITIONAL, /* subject if condition else otherwise */
    NODE_CAPTURE,     /* the text that body writes */
    NODE_MACRO,       /* value(items) body */

    NODE_OUTPUT, /* {{ subject }} */
    NODE_IF,     /* if condition body else otherwise */
    NODE_FOR,    /* for target in subject if condition body else otherwise */
    NODE_SET,    /* set target = subject */
    NODE_WITH,   /* with items body, each item a NODE_SET */
    NODE_BREAK,
    NODE_CONTINUE
} dn_node_kind;

/* A macro takes surplus arguments only if it mentions the variable that receives them. */
enum { NODE_USES_VARARGS = 1, NODE_USES_KWARGS = 2, NODE_USES_CALLER = 4, NODE_RECURSIVE = 8 };

struct dn_jinja_node {
    dn_node_kind kind;
    dn_jinja_operation operation;
    uint32_t line, flags;
    uint32_t item_count;
    dn_value value;
    const dn_builtin *builtin;
    dn_jinja_node *subject, *operand, *items, *target, *condition, *body, *otherwise;
    dn_jinja_node *next;         /* the following item or statement */
    dn_jinja_node *next_binding; /* the following NODE_FOR or NODE_SET anywhere in the source */
};

typedef struct {
    dn_jinja_node *body, *first_binding;
} dn_syntax;

dn_syntax dn_jinja_parse(dn_jinja *jinja, const char *source, size_t length);

#endif
