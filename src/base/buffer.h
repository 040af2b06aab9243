/* Growable bytes and arrays. */
#ifndef DUNLIN_BASE_BUFFER_H
#define DUNLIN_BASE_BUFFER_H

#include "base/error.h"

/* Start from {0}. A failed allocation sets `failed` and turns later appends into no-ops, so one
 * check after a run of appends is enough. `data`, once not NULL, always has a final NUL. */
typedef struct {
    char *data;
    size_t length, capacity;
    bool failed;
} dn_buffer;

void dn_buffer_append(dn_buffer *buffer, const void *bytes, size_t length);
void dn_buffer_append_text(dn_buffer *buffer, const char *text);
void dn_buffer_append_byte(dn_buffer *buffer, char byte);
void dn_buffer_printf(dn_buffer *buffer, const char *format, ...) DN_PRINTF(2, 3);
/* Keeps the first `length` bytes. */
void dn_buffer_truncate(dn_buffer *buffer, size_t length);
/* Hands over the bytes as a string to free(), or NULL if an append failed, and resets to {0}. */
char *dn_buffer_take(dn_buffer *buffer);
void dn_buffer_free(dn_buffer *buffer);

/* A string to free(), or NULL when out of memory. */
char *dn_format(const char *format, ...) DN_PRINTF(1, 2);

/* Makes room for `needed` items in the array whose pointer is at `array_address`, growing by
 * doubling. On failure the array is unchanged. */
bool dn_reserve(void *array_address, size_t *capacity, size_t needed, size_t item_size);

#endif
