#include "text/jinja/context.h"

#include "base/interrupt.h"
#include "base/utf8.h"

#include <inttypes.h>
#include <locale.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Shows AddressSanitizer the bounds of each allocation within a block. */
#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(address, size) ((void)0)
#endif

enum { BLOCK_BYTES = 64 << 10, ALIGNMENT = 8, SHORT_TEXT_BYTES = 64 };

struct dn_jinja_block {
    dn_jinja_block *previous;
    _Alignas(ALIGNMENT) char bytes[];
};

static void run_until_failure(dn_jinja *jinja, dn_jinja_work *work, void *argument)
{
    if (setjmp(jinja->failure) == 0)
        work(jinja, argument);
}

dunlin_status dn_jinja_guard(dn_jinja *jinja, dn_jinja_work *work, void *argument,
                             dunlin_error *error)
{
    /* The program's locale must not reach decimal points or the names of months. */
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        return dn_fail_memory(error);
    locale_t previous = uselocale(plain);
    run_until_failure(jinja, work, argument);
    uselocale(previous);
    freelocale(plain);
    if (error && jinja->error.status != DUNLIN_OK)
        *error = jinja->error;
    return jinja->error.status;
}

static _Noreturn void unwind(dn_jinja *jinja)
{
    /* Quoted text may have been cut inside a character. */
    char *message = jinja->error.message;
    size_t length = strlen(message), at = 0;
    while ((at += dn_utf8_valid_length(message + at, length - at)) < length)
        message[at] = '.';
    longjmp(jinja->failure, 1);
}

static _Noreturn void unwind_from_line(dn_jinja *jinja)
{
    if (jinja->line)
        dn_error_prefix(&jinja->error, "chat template, line %" PRIu32, jinja->line);
    unwind(jinja);
}

void dn_jinja_fail(dn_jinja *jinja, const char *format, ...)
{
    dn_error_set(&jinja->error, DUNLIN_ERROR_INVALID, jinja->field, "%s", "");
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(jinja->error.message, sizeof jinja->error.message, format, arguments);
    va_end(arguments);
    unwind_from_line(jinja);
}

void dn_jinja_refuse(dn_jinja *jinja, const char *format, ...)
{
    char feature[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(feature, sizeof feature, format, arguments);
    va_end(arguments);
    dn_error_set(&jinja->error, DUNLIN_ERROR_UNSUPPORTED, "chat_template", "%s is not supported",
                 feature);
    unwind_from_line(jinja);
}

void dn_jinja_raise(dn_jinja *jinja, const char *message, size_t length)
{
    dn_error_set(&jinja->error, DUNLIN_ERROR_INVALID, jinja->field,
                 "the chat template refuses this chat: %.*s", (int)length, message);
    unwind(jinja);
}

void dn_jinja_check_steps(dn_jinja *jinja)
{
    enum { STEPS_PER_CHECK = 1 << 14 };
    if (jinja->steps > jinja->max_steps)
        dn_jinja_fail(jinja, "rendering takes more than the limit of %" PRIu64 " steps",
                      jinja->max_steps);
    if (dn_interrupt_check(&jinja->error) != DUNLIN_OK)
        unwind(jinja);
    uint64_t left = jinja->max_steps - jinja->steps;
    jinja->next_check = jinja->steps + (left < STEPS_PER_CHECK ? left : STEPS_PER_CHECK);
}

static _Noreturn void fail_out_of_memory(dn_jinja *jinja)
{
    (void)dn_fail_memory(&jinja->error);
    unwind(jinja);
}

static char *add_block(dn_jinja *jinja, size_t size)
{
    dn_jinja_block *block = malloc(sizeof *block + size);
    if (!block)
        fail_out_of_memory(jinja);
    block->previous = jinja->arena.blocks;
    jinja->arena.blocks = block;
    ASAN_POISON_MEMORY_REGION(block->bytes, size);
    return block->bytes;
}

void *dn_jinja_allocate(dn_jinja *jinja, size_t count, size_t size)
{
    dn_jinja_arena *arena = &jinja->arena;
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) ||
        bytes >= DN_JINJA_MAX_MEMORY_BYTES - arena->total)
        dn_jinja_fail(jinja, "rendering needs more than the limit of %d MiB of memory",
                      DN_JINJA_MAX_MEMORY_BYTES >> 20);
    size_t padded = (bytes / ALIGNMENT + 1) * ALIGNMENT;
    arena->total += padded;
    char *memory;
    if (padded > BLOCK_BYTES / 8) {
        memory = add_block(jinja, padded);
    } else {
        if (padded > arena->left) {
            arena->next = add_block(jinja, BLOCK_BYTES);
            arena->left = BLOCK_BYTES;
        }
        memory = arena->next;
        arena->next += padded;
        arena->left -= padded;
    }
    ASAN_UNPOISON_MEMORY_REGION(memory, bytes);
    return memory;
}

void dn_jinja_arena_free(dn_jinja_arena *arena)
{
    while (arena->blocks) {
        dn_jinja_block *previous = arena->blocks->previous;
        free(arena->blocks);
        arena->blocks = previous;
    }
    *arena = (dn_jinja_arena){0};
}

static void check_output_room(dn_jinja *jinja, size_t length, uint64_t times)
{
    if (length && times > (DN_JINJA_MAX_OUTPUT_BYTES - jinja->output.length) / length)
        dn_jinja_fail(jinja, "the text grows past the limit of %d MiB",
                      DN_JINJA_MAX_OUTPUT_BYTES >> 20);
}

void dn_jinja_write(dn_jinja *jinja, const char *bytes, size_t length)
{
    check_output_room(jinja, length, 1);
    dn_jinja_spend_bytes(jinja, length);
    dn_buffer_append(&jinja->output, bytes, length);
    if (jinja->output.failed)
        fail_out_of_memory(jinja);
}

void dn_jinja_write_text(dn_jinja *jinja, const char *text)
{
    dn_jinja_write(jinja, text, strlen(text));
}

void dn_jinja_write_repeated(dn_jinja *jinja, const char *bytes, size_t length, int64_t times)
{
    if (length == 0 || times <= 0)
        return;
    check_output_room(jinja, length, (uint64_t)times);
    for (int64_t i = 0; i < times; i++)
        dn_jinja_write(jinja, bytes, length);
}

void dn_jinja_write_short(dn_jinja *jinja, const char *format, ...)
{
    enum { PRINTF_STEPS = 8 };
    char text[SHORT_TEXT_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    dn_jinja_spend(jinja, PRINTF_STEPS);
    dn_jinja_write_text(jinja, text);
}
