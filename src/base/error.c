#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void dn_error_set(dunlin_error *error, dunlin_status status, const char *field, const char *format,
                  ...)
{
    if (!error)
        return;
    error->status = status;
    snprintf(error->field, sizeof error->field, "%s", field ? field : "");
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
}

void dn_error_prefix(dunlin_error *error, const char *format, ...)
{
    if (!error)
        return;
    char cause[sizeof error->message];
    memcpy(cause, error->message, sizeof cause);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message, sizeof error->message / 2, format, arguments);
    va_end(arguments);
    size_t used = strlen(error->message);
    size_t room = sizeof error->message - used;
    snprintf(error->message + used, room, ": %.*s", (int)room - 3, cause);
}
