#include "server/routes/routes.h"

#include <string.h>

static const dn_route *const routes[] = {
    &dn_route_chat,   &dn_route_completions, &dn_route_tokenize,    &dn_route_detokenize,
    &dn_route_models, &dn_route_health,      &dn_route_version,     &dn_route_metrics,
    &dn_route_page,   &dn_route_page_style,  &dn_route_page_script,
};

const dn_route *dn_find_route(const char *path)
{
    for (size_t i = 0; i < DN_COUNT(routes); i++) {
        size_t length = strlen(routes[i]->path);
        if (strncmp(path, routes[i]->path, length) == 0 &&
            (path[length] == '\0' || strcmp(path + length, "/") == 0))
            return routes[i];
    }
    return NULL;
}
