/* Errors as values: a status to return, and a message that a person can act on. */
#ifndef DUNLIN_BASE_ERROR_H
#define DUNLIN_BASE_ERROR_H

#include "dunlin.h"

#define DN_PRINTF(format_at, first_at) __attribute__((format(printf, format_at, first_at)))
#define DN_COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Returns from the caller on failure, so use it only where nothing needs releasing. */
#define DN_TRY(call)                                                                               \
    do {                                                                                           \
        dunlin_status dn_try_status = (call);                                                      \
        if (dn_try_status != DUNLIN_OK)                                                            \
            return dn_try_status;                                                                  \
    } while (0)

void dn_error_set(dunlin_error *error, dunlin_status status, const char *field, const char *format,
                  ...) DN_PRINTF(4, 5);
/* Puts "context: " before the message, typically a file's name. */
void dn_error_prefix(dunlin_error *error, const char *format, ...) DN_PRINTF(2, 3);

/* These fill `error` and give `status`. They are macros so that analysers see the value. */
#define dn_fail(error, status, ...) (dn_error_set(error, status, NULL, __VA_ARGS__), (status))
#define dn_fail_field(error, field, ...)                                                           \
    (dn_error_set(error, DUNLIN_ERROR_INVALID, field, __VA_ARGS__), DUNLIN_ERROR_INVALID)
#define dn_fail_memory(error) dn_fail(error, DUNLIN_ERROR_MEMORY, "out of memory")

#endif
