#include "base/json/reference.h"

#include <stdlib.h>
#include <string.h>

enum { NAME_BYTES = 512 };

/* Reads one step of a pointer, as a URI's fragment escapes it. Returns the rest. */
static const char *read_step(const char *pointer, char name[NAME_BYTES])
{
    size_t length = 0;
    for (; *pointer && *pointer != '/' && length + 1 < NAME_BYTES; length++) {
        if (pointer[0] == '%' && pointer[1] && pointer[2]) {
            name[length] = (char)strtol((char[]){pointer[1], pointer[2], 0}, NULL, 16);
            pointer += 3;
        } else if (pointer[0] == '~' && pointer[1]) {
            name[length] = pointer[1] == '1' ? '/' : '~';
            pointer += 2;
        } else {
            name[length] = *pointer++;
        }
    }
    name[length] = '\0';
    return pointer;
}

json_object *dn_json_resolve(json_object *root, const char *reference)
{
    const char *id = dn_json_text(root, dn_json_get(root, "$id") ? "$id" : "id");
    size_t base = strcspn(reference, "#");
    if (base > 0 && (!id || strcspn(id, "#") != base || strncmp(id, reference, base) != 0))
        return NULL;
    const char *pointer = reference + base + (reference[base] == '#');
    json_object *at = root;
    for (char name[NAME_BYTES]; *pointer == '/';) {
        pointer = read_step(pointer + 1, name);
        at = json_object_is_type(at, json_type_array)
                 ? json_object_array_get_idx(at, strtoul(name, NULL, 10))
                 : dn_json_get(at, name);
    }
    return *pointer ? NULL : at;
}
