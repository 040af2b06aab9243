/* Environment variables, and the folders that they name. */
#ifndef DUNLIN_BASE_ENVIRONMENT_H
#define DUNLIN_BASE_ENVIRONMENT_H

/* NULL if it is not set, or empty. */
const char *dn_variable(const char *name);

/* These give a path to free(), or NULL when out of memory. */

/* For a path that a client gave, who must not learn variables' values from an error. */
char *dn_expand_user(const char *path);
/* Container files and units pass ~ and variables on as they are. One that is not set stays. */
char *dn_expand_path(const char *path, const char *suffix);
/* In $XDG_CACHE_HOME or ~/.cache. `name` starts with a slash. */
char *dn_in_user_cache(const char *name);
/* In $DUNLIN_CACHE, or else in Dunlin's folder there. */
char *dn_in_own_cache(const char *name);

#endif
