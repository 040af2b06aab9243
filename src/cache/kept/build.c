#include "cache/kept/build.h"

#include <source_digest.h>

dn_page_key dn_build_key(void)
{
    static const char text[] = DUNLIN_VERSION " " DN_SOURCE_DIGEST;
    return dn_page_key_extend(&(dn_page_key){0}, text, sizeof text);
}
