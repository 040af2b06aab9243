/* Tells builds of Dunlin apart, so that none uses what another has computed and kept on disk. */
#ifndef DUNLIN_CACHE_KEPT_BUILD_H
#define DUNLIN_CACHE_KEPT_BUILD_H

#include "cache/pages.h"

dn_page_key dn_build_key(void);

#endif
