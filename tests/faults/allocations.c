/* Linked around the command, whose allocations it fails one at a time: ours, and those that a
 * library makes for us and reports. tests/CMakeLists.txt finds the names to wrap in this file.
 *
 * With DUNLIN_COUNTDOWN=FILE, the file holds a 64-bit count that a test may set at any time, and
 * the allocation that brings it to 0 fails. Without that, the command runs again and again, failing
 * its first allocation, then its second, until it has no more. Each run ends both stdout and stderr
 * with a form feed, and its exit status follows on stdout. DUNLIN_STRIDE=N takes every Nth. */
#define PCRE2_CODE_UNIT_WIDTH 8

#include <errno.h>
#include <event2/event.h>
#include <fcntl.h>
#include <json-c/json.h>
#include <openssl/evp.h>
#include <pcre2.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static _Atomic int64_t own_countdown, *countdown = &own_countdown;

static bool fails(void)
{
    if (atomic_fetch_sub(countdown, 1) != 1)
        return false;
    errno = ENOMEM;
    return true;
}

// NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses): the linker's names
#define WRAP(type, name, failure, parameters, arguments)                                           \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters;                                                                 \
    type __wrap_##name parameters                                                                  \
    {                                                                                              \
        return fails() ? failure : __real_##name arguments;                                        \
    }

// clang-format off
WRAP(void *, malloc, NULL, (size_t size), (size))
WRAP(void *, calloc, NULL, (size_t count, size_t size), (count, size))
WRAP(void *, realloc, NULL, (void *old, size_t size), (old, size))
WRAP(void *, reallocarray, NULL, (void *old, size_t count, size_t size), (old, count, size))
WRAP(void *, aligned_alloc, NULL, (size_t alignment, size_t size), (alignment, size))
WRAP(char *, strdup, NULL, (const char *text), (text))
WRAP(char *, strndup, NULL, (const char *text, size_t length), (text, length))
WRAP(int, vasprintf, -1, (char **out, const char *format, va_list values), (out, format, values))
WRAP(void *, mmap, MAP_FAILED, (void *at, size_t size, int access, int flags, int fd, off_t offset),
     (at, size, access, flags, fd, offset))
WRAP(int, pthread_create, ENOMEM,
     (pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *), void *argument),
     (thread, attributes, run, argument))

WRAP(json_object *, json_object_new_object, NULL, (void), ())
WRAP(json_object *, json_object_new_array, NULL, (void), ())
WRAP(json_object *, json_object_new_boolean, NULL, (json_bool value), (value))
WRAP(json_object *, json_object_new_int, NULL, (int32_t value), (value))
WRAP(json_object *, json_object_new_int64, NULL, (int64_t value), (value))
WRAP(json_object *, json_object_new_double, NULL, (double value), (value))
WRAP(json_object *, json_object_new_double_s, NULL, (double value, const char *text), (value, text))
WRAP(json_object *, json_object_new_uint64, NULL, (uint64_t value), (value))
WRAP(json_object *, json_object_new_string, NULL, (const char *text), (text))
WRAP(json_object *, json_object_new_string_len, NULL, (const char *text, int length), (text, length))
WRAP(int, json_object_object_add, -1, (json_object *object, const char *key, json_object *value),
     (object, key, value))
WRAP(int, json_object_array_add, -1, (json_object *array, json_object *value), (array, value))
WRAP(const char *, json_object_to_json_string_ext, NULL, (json_object *value, int flags),
     (value, flags))

WRAP(pcre2_compile_context *, pcre2_compile_context_create_8, NULL, (pcre2_general_context *general),
     (general))
WRAP(pcre2_match_context *, pcre2_match_context_create_8, NULL, (pcre2_general_context *general),
     (general))
WRAP(pcre2_match_data *, pcre2_match_data_create_8, NULL,
     (uint32_t pairs, pcre2_general_context *general), (pairs, general))
WRAP(pcre2_jit_stack *, pcre2_jit_stack_create_8, NULL,
     (size_t least, size_t most, pcre2_general_context *general), (least, most, general))
WRAP(EVP_MD_CTX *, EVP_MD_CTX_new, NULL, (void), ())

WRAP(struct event *, event_new, NULL,
     (struct event_base *loop, int fd, short what, event_callback_fn callback, void *argument),
     (loop, fd, what, callback, argument))
// clang-format on

int __real_main(int count, char **words);
int __wrap_main(int count, char **words);

int __wrap_main(int count, char **words)
{
    int status = 0;
    const char *path = getenv("DUNLIN_COUNTDOWN");
    if (path) {
        int fd = open(path, O_RDWR);
        countdown = __real_mmap(NULL, sizeof *countdown, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
        close(fd);
        status = __real_main(count, words);
    }
    const char *given = getenv("DUNLIN_STRIDE");
    int64_t stride = given ? strtol(given, NULL, 10) : 1;
    for (int64_t turn = 1; !path && *countdown <= 0; turn += stride) {
        *countdown = turn;
        printf("\f%d\n", __real_main(count, words));
        fputc('\f', stderr);
    }
    // gcov allocates at exit, and does not check.
    own_countdown = 0;
    countdown = &own_countdown;
    return status;
}
// NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses)
