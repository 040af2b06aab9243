#include "base/environment.h"

#include "base/buffer.h"

#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_NAME_BYTES = 256 };

const char *dn_variable(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

/* The rest of `path` after a leading ~ or ~user, whose home is appended. */
static const char *expand_user(const char *path, dn_buffer *out)
{
    size_t length = strcspn(path, "/");
    char name[MAX_NAME_BYTES], strings[4096];
    if (path[0] != '~' || length >= sizeof name)
        return path;
    snprintf(name, length, "%s", path + 1);
    const char *home = *name ? NULL : dn_variable("HOME");
    struct passwd entry, *user = NULL;
    if (*name)
        getpwnam_r(name, &entry, strings, sizeof strings, &user);
    else if (!home)
        getpwuid_r(getuid(), &entry, strings, sizeof strings, &user);
    home = user ? user->pw_dir : home;
    dn_buffer_append_text(out, home ? home : "");
    return home ? path + length : path;
}

char *dn_expand_user(const char *path)
{
    dn_buffer out = {0};
    dn_buffer_append_text(&out, expand_user(path, &out));
    return dn_buffer_take(&out);
}

/* The value of the $NAME or ${NAME} that `text` starts with, or NULL. */
static const char *value_at(const char *text, size_t *length)
{
    static const char word[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_";
    if (text[0] != '$')
        return NULL;
    size_t braces = text[1] == '{', letters = strspn(text + 1 + braces, word);
    char name[MAX_NAME_BYTES];
    *length = 1 + letters + 2 * braces;
    if (letters == 0 || letters >= sizeof name || (braces && text[2 + letters] != '}'))
        return NULL;
    snprintf(name, letters + 1, "%s", text + 1 + braces);
    return getenv(name);
}

char *dn_expand_path(const char *path, const char *suffix)
{
    dn_buffer out = {0};
    for (const char *at = expand_user(path, &out); *at;) {
        size_t length;
        const char *value = value_at(at, &length);
        dn_buffer_append(&out, value ? value : at, value ? strlen(value) : 1);
        at += value ? length : 1;
    }
    char *expanded = out.failed ? NULL : dn_format("%s%s", out.data ? out.data : "", suffix);
    dn_buffer_free(&out);
    return expanded;
}

char *dn_in_user_cache(const char *name)
{
    const char *caches = dn_variable("XDG_CACHE_HOME");
    return dn_expand_path(caches ? caches : "~/.cache", name);
}

char *dn_in_own_cache(const char *name)
{
    const char *root = dn_variable("DUNLIN_CACHE");
    if (root)
        return dn_expand_path(root, name);
    char *inner = dn_format("/dunlin%s", name);
    char *path = inner ? dn_in_user_cache(inner) : NULL;
    free(inner);
    return path;
}
