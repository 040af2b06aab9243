#include "base/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool dn_reserve(void *array_address, size_t *capacity, size_t needed, size_t item_size)
{
    if (needed <= *capacity)
        return true;
    size_t count = *capacity > needed / 2 ? *capacity * 2 : needed;
    if (count < 8)
        count = 8;
    void *array;
    memcpy(&array, array_address, sizeof array);
    array = reallocarray(array, count, item_size);
    if (!array)
        return false;
    memcpy(array_address, &array, sizeof array);
    *capacity = count;
    return true;
}

static bool make_room(dn_buffer *buffer, size_t more)
{
    if (buffer->failed || more >= SIZE_MAX / 2 - buffer->length ||
        !dn_reserve(&buffer->data, &buffer->capacity, buffer->length + more + 1, 1))
        buffer->failed = true;
    return !buffer->failed && buffer->data;
}

void dn_buffer_append(dn_buffer *buffer, const void *bytes, size_t length)
{
    if (!make_room(buffer, length))
        return;
    if (length)
        memcpy(buffer->data + buffer->length, bytes, length);
    buffer->length += length;
    buffer->data[buffer->length] = '\0';
}

void dn_buffer_append_text(dn_buffer *buffer, const char *text)
{
    dn_buffer_append(buffer, text, strlen(text));
}

void dn_buffer_append_byte(dn_buffer *buffer, char byte)
{
    dn_buffer_append(buffer, &byte, 1);
}

void dn_buffer_printf(dn_buffer *buffer, const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0) {
        buffer->failed = true;
        return;
    }
    dn_buffer_append(buffer, text, (size_t)length);
    free(text);
}

void dn_buffer_truncate(dn_buffer *buffer, size_t length)
{
    if (length < buffer->length) {
        buffer->length = length;
        buffer->data[length] = '\0';
    }
}

char *dn_buffer_take(dn_buffer *buffer)
{
    dn_buffer_append(buffer, "", 0);
    char *text = buffer->failed ? NULL : buffer->data;
    if (!text)
        free(buffer->data);
    *buffer = (dn_buffer){0};
    return text;
}

void dn_buffer_free(dn_buffer *buffer)
{
    free(buffer->data);
    *buffer = (dn_buffer){0};
}

char *dn_format(const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return length < 0 ? NULL : text;
}
