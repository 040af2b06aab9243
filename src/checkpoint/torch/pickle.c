#include "checkpoint/torch/pickle.h"

#include "base/buffer.h"
#include "checkpoint/torch/bytes.h"

#include <stdlib.h>
#include <string.h>

/* The opcodes that are read, under their names in Python's pickletools. */
enum {
    MARK = '(',
    EMPTY_TUPLE = ')',
    STOP = '.',
    BINBYTES = 'B',
    SHORT_BINBYTES = 'C',
    BINFLOAT = 'G',
    BININT = 'J',
    BININT1 = 'K',
    BININT2 = 'M',
    NONE = 'N',
    BINPERSID = 'Q',
    REDUCE = 'R',
    BINUNICODE = 'X',
    EMPTY_LIST = ']',
    APPEND = 'a',
    BUILD = 'b',
    GLOBAL = 'c',
    APPENDS = 'e',
    BINGET = 'h',
    LONG_BINGET = 'j',
    BINPUT = 'q',
    LONG_BINPUT = 'r',
    SETITEM = 's',
    TUPLE = 't',
    SETITEMS = 'u',
    EMPTY_DICT = '}',
    PROTO = 0x80,
    TUPLE1 = 0x85,
    TUPLE2 = 0x86,
    TUPLE3 = 0x87,
    NEWTRUE = 0x88,
    NEWFALSE = 0x89,
    LONG1 = 0x8a,
    SHORT_BINUNICODE = 0x8c,
    STACK_GLOBAL = 0x93,
    MEMOIZE = 0x94,
    FRAME = 0x95,
};

/* `stack` and `memo` are lists. A NULL on the stack is a mark. */
typedef struct {
    dn_bytes input;
    dn_pickle *pickle;
    dn_pickle_value stack, memo;
    dunlin_error *error;
} machine;

static dunlin_status fail_damaged(machine *m)
{
    return dn_fail(m->error, DUNLIN_ERROR_INVALID, "the pickle is cut short or damaged");
}

static dunlin_status add_item(machine *m, dn_pickle_value *list, dn_pickle_value *item)
{
    if (!dn_reserve(&list->items, &list->capacity, list->count + 1, sizeof *list->items))
        return dn_fail_memory(m->error);
    list->items[list->count++] = item;
    return DUNLIN_OK;
}

/* The value with `depth` others above it, or NULL if that is a mark or there is none. */
static dn_pickle_value *peek(const machine *m, size_t depth)
{
    return depth < m->stack.count ? m->stack.items[m->stack.count - 1 - depth] : NULL;
}

/* Moves the top `count` values to the end of `target`'s items. */
static dunlin_status move_items(machine *m, dn_pickle_value *target, size_t count)
{
    for (size_t depth = count; depth-- > 0;) {
        if (!peek(m, depth))
            return fail_damaged(m);
        DN_TRY(add_item(m, target, peek(m, depth)));
    }
    m->stack.count -= count;
    return DUNLIN_OK;
}

/* Replaces the top `item_count` values with a new one that holds them. */
static dunlin_status push(machine *m, dn_pickle_value fields, size_t item_count)
{
    dn_pickle_value *value = malloc(sizeof *value);
    if (!value)
        return dn_fail_memory(m->error);
    *value = fields;
    value->older = m->pickle->newest;
    m->pickle->newest = value;
    DN_TRY(move_items(m, value, item_count));
    return add_item(m, &m->stack, value);
}

static dunlin_status gather(machine *m, dn_pickle_kind kind, size_t item_count)
{
    return push(m, (dn_pickle_value){.kind = kind}, item_count);
}

static dunlin_status push_integer(machine *m, uint64_t bits)
{
    return push(m, (dn_pickle_value){.kind = DN_PICKLE_INTEGER, .integer = (int64_t)bits}, 0);
}

static dunlin_status push_bytes(machine *m, dn_pickle_kind kind, size_t length)
{
    const char *text = (const char *)dn_bytes_take(&m->input, length);
    return push(m, (dn_pickle_value){.kind = kind, .text = text, .text_length = length}, 0);
}

static dunlin_status push_signed(machine *m, size_t width)
{
    if (width > 8)
        return push_bytes(m, DN_PICKLE_OTHER, width);
    uint64_t sign = width ? UINT64_C(1) << (8 * width - 1) : 0;
    return push_integer(m, (dn_bytes_integer(&m->input, width) ^ sign) - sign);
}

static dunlin_status push_line(machine *m)
{
    const uint8_t *end = memchr(m->input.at, '\n', m->input.left);
    if (!end)
        return fail_damaged(m);
    DN_TRY(push_bytes(m, DN_PICKLE_TEXT, (size_t)(end - m->input.at)));
    dn_bytes_take(&m->input, 1);
    return DUNLIN_OK;
}

/* Removes the newest mark, and counts the values that were above it. */
static dunlin_status drop_mark(machine *m, size_t *count)
{
    for (*count = 0; peek(m, *count);)
        ++*count;
    if (*count == m->stack.count)
        return fail_damaged(m);
    dn_pickle_value **mark = &m->stack.items[--m->stack.count - *count];
    memmove(mark, mark + 1, *count * sizeof *mark);
    return DUNLIN_OK;
}

static dunlin_status append(machine *m, size_t count)
{
    dn_pickle_value *list = peek(m, count);
    return list && list->kind == DN_PICKLE_LIST ? move_items(m, list, count) : fail_damaged(m);
}

/* An OrderedDict is written as a call, on whose result the items are set. */
static dunlin_status set_items(machine *m, size_t count)
{
    dn_pickle_value *dict = peek(m, count);
    if (!dict || count % 2 || (dict->kind != DN_PICKLE_DICT && dict->kind != DN_PICKLE_CALL))
        return fail_damaged(m);
    return move_items(m, dict, count);
}

/* Python numbers its memo in order. Holding others to that keeps the memo as small as the input. */
static dunlin_status remember(machine *m, uint64_t index)
{
    if (!peek(m, 0) || index != m->memo.count)
        return fail_damaged(m);
    return add_item(m, &m->memo, peek(m, 0));
}

static dunlin_status recall(machine *m, uint64_t index)
{
    return index < m->memo.count ? add_item(m, &m->stack, m->memo.items[index]) : fail_damaged(m);
}

static dunlin_status drop_state(machine *m)
{
    if (!peek(m, 0) || !peek(m, 1))
        return fail_damaged(m);
    m->stack.count--;
    return DUNLIN_OK;
}

static dunlin_status step(machine *m, int opcode)
{
    dn_bytes *input = &m->input;
    size_t count;
    switch (opcode) {
    case PROTO:
    case FRAME:
        dn_bytes_take(input, opcode == PROTO ? 1 : 8);
        return DUNLIN_OK;
    case MARK:
        return add_item(m, &m->stack, NULL);
    case NONE:
    case BINFLOAT:
        return push_bytes(m, DN_PICKLE_OTHER, opcode == NONE ? 0 : 8);
    case SHORT_BINBYTES:
    case BINBYTES:
        return push_bytes(m, DN_PICKLE_OTHER, dn_bytes_integer(input, opcode == BINBYTES ? 4 : 1));
    case SHORT_BINUNICODE:
    case BINUNICODE:
        return push_bytes(m, DN_PICKLE_TEXT, dn_bytes_integer(input, opcode == BINUNICODE ? 4 : 1));
    case NEWTRUE:
    case NEWFALSE:
        return push_integer(m, opcode == NEWTRUE);
    case BININT1:
    case BININT2:
        return push_integer(m, dn_bytes_integer(input, opcode == BININT1 ? 1 : 2));
    case BININT:
        return push_signed(m, 4);
    case LONG1:
        return push_signed(m, dn_bytes_integer(input, 1));
    case EMPTY_TUPLE:
        return gather(m, DN_PICKLE_TUPLE, 0);
    case TUPLE1:
    case TUPLE2:
    case TUPLE3:
        return gather(m, DN_PICKLE_TUPLE, (size_t)(opcode - TUPLE1) + 1);
    case TUPLE:
        DN_TRY(drop_mark(m, &count));
        return gather(m, DN_PICKLE_TUPLE, count);
    case EMPTY_LIST:
        return gather(m, DN_PICKLE_LIST, 0);
    case APPEND:
        return append(m, 1);
    case APPENDS:
        DN_TRY(drop_mark(m, &count));
        return append(m, count);
    case EMPTY_DICT:
        return gather(m, DN_PICKLE_DICT, 0);
    case SETITEM:
        return set_items(m, 2);
    case SETITEMS:
        DN_TRY(drop_mark(m, &count));
        return set_items(m, count);
    case GLOBAL:
        DN_TRY(push_line(m));
        DN_TRY(push_line(m));
        return gather(m, DN_PICKLE_GLOBAL, 2);
    case STACK_GLOBAL:
        return gather(m, DN_PICKLE_GLOBAL, 2);
    case REDUCE:
        return gather(m, DN_PICKLE_CALL, 2);
    case BINPERSID:
        return gather(m, DN_PICKLE_PERSISTENT, 1);
    case BUILD:
        return drop_state(m);
    case MEMOIZE:
        return remember(m, m->memo.count);
    case BINPUT:
    case LONG_BINPUT:
        return remember(m, dn_bytes_integer(input, opcode == BINPUT ? 1 : 4));
    case BINGET:
    case LONG_BINGET:
        return recall(m, dn_bytes_integer(input, opcode == BINGET ? 1 : 4));
    default:
        return dn_fail(m->error, DUNLIN_ERROR_UNSUPPORTED,
                       "the pickle has opcode 0x%02x, which tensors do not need", opcode);
    }
}

static dunlin_status run(machine *m)
{
    for (size_t steps = 0; steps < DN_PICKLE_MAX_STEPS; steps++) {
        int opcode = (int)dn_bytes_integer(&m->input, 1);
        if (m->input.overrun)
            return fail_damaged(m);
        if (opcode == STOP) {
            m->pickle->root = peek(m, 0);
            return m->pickle->root ? DUNLIN_OK : fail_damaged(m);
        }
        DN_TRY(step(m, opcode));
    }
    return dn_fail(m->error, DUNLIN_ERROR_INVALID, "the pickle has more than the limit of %d steps",
                   DN_PICKLE_MAX_STEPS);
}

dunlin_status dn_pickle_read(const uint8_t *bytes, size_t size, dn_pickle *pickle,
                             dunlin_error *error)
{
    *pickle = (dn_pickle){0};
    machine m = {.input = {bytes, size, false}, .pickle = pickle, .error = error};
    dunlin_status status = run(&m);
    free(m.stack.items);
    free(m.memo.items);
    return status;
}

void dn_pickle_free(dn_pickle *pickle)
{
    for (dn_pickle_value *value = pickle->newest, *older; value; value = older) {
        older = value->older;
        free(value->items);
        free(value);
    }
    *pickle = (dn_pickle){0};
}

const dn_pickle_value *dn_pickle_item(const dn_pickle_value *value, dn_pickle_kind kind,
                                      size_t index)
{
    return value && value->kind == kind && index < value->count ? value->items[index] : NULL;
}

static bool is_text(const dn_pickle_value *value, const char *text)
{
    return value && value->kind == DN_PICKLE_TEXT && value->text_length == strlen(text) &&
           memcmp(value->text, text, value->text_length) == 0;
}

bool dn_pickle_is_global(const dn_pickle_value *value, const char *module, const char *name)
{
    return is_text(dn_pickle_item(value, DN_PICKLE_GLOBAL, 0), module) &&
           is_text(dn_pickle_item(value, DN_PICKLE_GLOBAL, 1), name);
}
