/* The state of one compilation or render: its memory, its output and what is left of its limits.
 *
 * A failure jumps back to dn_jinja_guard. Nothing leaks, because code below the guard takes memory
 * only from the context; in return, it never has to check a result. */
#ifndef DUNLIN_TEXT_JINJA_CONTEXT_H
#define DUNLIN_TEXT_JINJA_CONTEXT_H

#include "text/jinja/jinja.h"

#include <setjmp.h>

typedef struct dn_jinja_block dn_jinja_block;

typedef struct {
    dn_jinja_block *blocks;
    char *next;
    size_t left, total;
} dn_jinja_arena;

typedef struct {
    dn_jinja_arena arena;
    dn_buffer output;       /* strings under construction are stacked on its end */
    dn_origin_list origins; /* of the output */
    uint64_t steps, max_steps, next_check;
    int depth;
    uint32_t line;     /* for messages; 0 outside the template */
    const char *field; /* what an error is blamed on */
    dunlin_error error;
    jmp_buf failure;
} dn_jinja;

typedef void dn_jinja_work(dn_jinja *jinja, void *argument);

/* Runs `work` in the C locale. The caller then releases the arena and the output. */
dunlin_status dn_jinja_guard(dn_jinja *jinja, dn_jinja_work *work, void *argument,
                             dunlin_error *error);
void dn_jinja_arena_free(dn_jinja_arena *arena);

_Noreturn void dn_jinja_fail(dn_jinja *jinja, const char *format, ...) DN_PRINTF(2, 3);
/* Fails with "... is not supported", for what Jinja has and Dunlin lacks. */
_Noreturn void dn_jinja_refuse(dn_jinja *jinja, const char *format, ...) DN_PRINTF(2, 3);
/* Fails with the template's own words. */
_Noreturn void dn_jinja_raise(dn_jinja *jinja, const char *message, size_t length);
/* Fails if the steps are used up, or the work is interrupted. */
void dn_jinja_check_steps(dn_jinja *jinja);

/* Uninitialised memory that lasts as long as the arena. */
void *dn_jinja_allocate(dn_jinja *jinja, size_t count, size_t size);

void dn_jinja_write(dn_jinja *jinja, const char *bytes, size_t length);
void dn_jinja_write_text(dn_jinja *jinja, const char *text);
void dn_jinja_write_repeated(dn_jinja *jinja, const char *bytes, size_t length, int64_t times);
/* For numbers and escapes: at most 63 bytes. */
void dn_jinja_write_short(dn_jinja *jinja, const char *format, ...) DN_PRINTF(2, 3);

static inline void dn_jinja_spend(dn_jinja *jinja, uint64_t steps)
{
    jinja->steps += steps;
    if (jinja->steps > jinja->next_check)
        dn_jinja_check_steps(jinja);
}

static inline void dn_jinja_spend_bytes(dn_jinja *jinja, size_t bytes)
{
    dn_jinja_spend(jinja, 1 + bytes / DN_JINJA_BYTES_PER_STEP);
}

/* Every recursion passes through here, which bounds the C stack. */
static inline void dn_jinja_enter(dn_jinja *jinja)
{
    dn_jinja_spend(jinja, 1);
    if (++jinja->depth > DN_JINJA_MAX_DEPTH)
        dn_jinja_fail(jinja, "recursion goes past the limit of %d levels", DN_JINJA_MAX_DEPTH);
}

static inline void dn_jinja_leave(dn_jinja *jinja)
{
    jinja->depth--;
}

#endif
