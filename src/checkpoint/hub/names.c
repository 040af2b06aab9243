#include "checkpoint/hub/names.h"

#include <string.h>

/* The length of the word that starts `text`, or 0 if there is none. */
static size_t word_length(const char *text)
{
    size_t length =
        strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.");
    return length <= DN_HUB_MAX_WORD && text[0] != '.' && text[0] != '-' ? length : 0;
}

static bool is_word(const char *text)
{
    return *text && text[word_length(text)] == '\0';
}

bool dn_hub_is_id(const char *text)
{
    /* The cache writes the slash as "--", so an id with those would share another's folder. */
    if (strstr(text, "--") || strstr(text, ".."))
        return false;
    size_t owner = word_length(text);
    return is_word(owner > 0 && text[owner] == '/' ? text + owner + 1 : text);
}

bool dn_hub_is_hex(const char *text, size_t length)
{
    return strspn(text, "0123456789abcdef") == length && text[length] == '\0';
}

bool dn_hub_is_commit(const char *text)
{
    return dn_hub_is_hex(text, DN_HUB_COMMIT_LENGTH);
}

bool dn_hub_is_etag(const char *text)
{
    return is_word(text) && !dn_hub_ends_with(text, ".incomplete");
}

bool dn_hub_is_inner_path(const char *text)
{
    if (strlen(text) > DN_HUB_MAX_PATH)
        return false;
    for (const char *c = text; *c; c++)
        if ((unsigned char)*c < ' ' || *c == '\x7f' || *c == '\\')
            return false;
    for (const char *part = text;; part++) {
        size_t length = strcspn(part, "/");
        if (length <= 2 && strspn(part, ".") == length)
            return false; /* empty, "." or ".." */
        part += length;
        if (*part == '\0')
            return true;
    }
}

bool dn_hub_ends_with(const char *text, const char *end)
{
    size_t length = strlen(text), end_length = strlen(end);
    return length >= end_length && strcmp(text + length - end_length, end) == 0;
}
