#include "text/templates/built_in.h"

#include <string.h>

static const unsigned char deepseek_v32[] = {
#include <deepseek_v32.jinja.inc>
    0};

const char *dn_built_in_template(const char *name)
{
    return name && strcmp(name, "deepseek_v32") == 0 ? (const char *)deepseek_v32 : NULL;
}
