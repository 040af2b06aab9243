/* What the targets that read a checkpoint share: a folder to write into, and a mutator that keeps
 * JSON well formed while it makes the numbers awkward. */
#ifndef DUNLIN_TESTS_FUZZ_CHECKPOINT_H
#define DUNLIN_TESTS_FUZZ_CHECKPOINT_H

#include "base/error.h"
#include "base/numbers.h"
#include "fuzz.h"

#include <ctype.h>
#include <stdio.h>
#include <unistd.h>

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);

static char folder[] = "/tmp/dunlin-fuzz-XXXXXX", path[64];

static void remove_folder(void)
{
    unlink(path);
    rmdir(folder);
}

/* Opens the one file of `folder`, empty. */
static FILE *begin_file(const char *name)
{
    if (!*path) {
        require(mkdtemp(folder) != NULL);
        snprintf(path, sizeof path, "%s/%s", folder, name);
        atexit(remove_folder);
    }
    unlink(path); /* truncating would make some file systems flush */
    FILE *file = fopen(path, "wb");
    require(file != NULL);
    return file;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed)
{
    static const char *const values[] = {
        "0",   "1",    "2",  "3",   "33",    "-1",       "0.5",        "1e300",
        "NaN", "null", "[]", "257", "65537", "16777216", "2147483647", "9223372036854775807"};
    uint64_t random = dn_mix(seed);
    size_t begin = (random >> 16) % dn_max(size, 1);
    while (begin < size && !(begin > 0 && isdigit(data[begin]) && strchr(" :[,", data[begin - 1])))
        begin++;
    size_t end = begin;
    while (end < size && isdigit(data[end]))
        end++;
    const char *value = values[(random >> 8) % DN_COUNT(values)];
    size_t length = strlen(value), new_size = size - (end - begin) + length;
    if (random % 2 || begin == end || new_size > capacity)
        return LLVMFuzzerMutate(data, size, capacity);
    memmove(data + begin + length, data + end, size - end);
    memcpy(data + begin, value, length); // NOLINT(bugprone-not-null-terminated-result)
    return new_size;
}

#endif
