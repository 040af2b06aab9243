/* A model of AMX, after the instruction pages of Intel's manual. Each thread has its own tiles, and
 * whatever would raise #UD or #GP ends the program. */
#ifndef DUNLIN_TESTS_SIMDE_AMX_H
#define DUNLIN_TESTS_SIMDE_AMX_H

#include <stddef.h>

void amx_load_configuration(const void *memory);
void amx_store_configuration(void *memory);
void amx_zero(int tile);
void amx_load(int tile, const void *base, size_t stride);
void amx_store(int tile, void *base, size_t stride);
void amx_dot_bf16(int sums, int left, int right);
/* The left side's bytes are signed, and the right side's unsigned. */
void amx_dot_bytes(int sums, int left, int right);

/* While this is set, products pass over the last column of their left side, as faulty ones might.
 */
extern _Bool amx_is_faulty;

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
#define _tile_loadconfig amx_load_configuration
#define _tile_storeconfig amx_store_configuration
#define _tile_zero amx_zero
#define _tile_loadd amx_load
#define _tile_stored amx_store
#define _tile_dpbf16ps amx_dot_bf16
#define _tile_dpbsud amx_dot_bytes
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

#endif
