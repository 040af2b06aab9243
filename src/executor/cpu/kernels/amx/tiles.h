/* AMX's eight tile registers, as all products here use them: two by two tiles of sums, for two
 * halves of the tokens and two of a panel's rows. Intrinsics take their numbers as literals. */
#ifndef DUNLIN_EXECUTOR_CPU_KERNELS_AMX_TILES_H
#define DUNLIN_EXECUTOR_CPU_KERNELS_AMX_TILES_H

#include "executor/cpu/kernels/avx512/vector.h"

#include "executor/cpu/kernels/simd/shape.h"

#define FIRST_LOW_SUMS 0
#define FIRST_HIGH_SUMS 1
#define SECOND_LOW_SUMS 2
#define SECOND_HIGH_SUMS 3
#define FIRST_TOKENS 4
#define SECOND_TOKENS 5
#define LOW_WEIGHTS 6
#define HIGH_WEIGHTS 7

enum {
    TILE_ROWS = 16,
    TILE_ROW_BYTES = 64,
    AMX_TOKENS = 2 * TILE_ROWS,
    /* A panel's line has four bytes for each of its rows, and a tile takes half of each line. */
    LINE_BYTES = 2 * TILE_ROW_BYTES,
    STEP_BYTES = TILE_ROWS * LINE_BYTES
};

typedef struct {
    _Alignas(64) uint8_t palette;
    uint8_t start_row, reserved[14];
    uint16_t row_bytes[16];
    uint8_t rows[16];
} tile_configuration;

/* GCC's intrinsics do not say which memory they touch. */
DN_INLINE void publish(const void *memory)
{
    __asm__ volatile("" : : "r"(memory) : "memory");
}

/* The configuration belongs to the thread. Loading one is slow, so it is read back first, which
 * also notices if other code in the program has changed it. */
static inline void configure_tiles(size_t tokens)
{
    const uint8_t first = (uint8_t)dn_min(tokens, TILE_ROWS), second = (uint8_t)(tokens - first);
    const uint16_t full = TILE_ROW_BYTES, rest = second ? full : 0;
    tile_configuration wanted = {
        .palette = 1,
        .row_bytes = {full, full, rest, rest, full, rest, full, full},
        .rows = {first, first, second, second, first, second, TILE_ROWS, TILE_ROWS}};
    tile_configuration current = {0};
    publish(&current);
    _tile_storeconfig(&current);
    publish(&wanted);
    if (memcmp(&current, &wanted, sizeof wanted) != 0)
        _tile_loadconfig(&wanted);
    publish(&wanted);
}

DN_INLINE void clear_tiles(size_t tokens)
{
    _tile_zero(FIRST_LOW_SUMS);
    _tile_zero(FIRST_HIGH_SUMS);
    if (tokens > TILE_ROWS) {
        _tile_zero(SECOND_LOW_SUMS);
        _tile_zero(SECOND_HIGH_SUMS);
    }
}

/* Both take [token][PANEL_ROWS] numbers of four bytes, with tokens `stride` bytes apart. */
DN_INLINE void load_tiles(const void *from, size_t stride, size_t tokens)
{
    const char *first = from;
    _tile_loadd(FIRST_LOW_SUMS, first, stride);
    _tile_loadd(FIRST_HIGH_SUMS, first + TILE_ROW_BYTES, stride);
    if (tokens > TILE_ROWS) {
        _tile_loadd(SECOND_LOW_SUMS, first + TILE_ROWS * stride, stride);
        _tile_loadd(SECOND_HIGH_SUMS, first + TILE_ROWS * stride + TILE_ROW_BYTES, stride);
    }
}

DN_INLINE void store_tiles(void *to, size_t stride, size_t tokens)
{
    char *first = to;
    _tile_stored(FIRST_LOW_SUMS, first, stride);
    _tile_stored(FIRST_HIGH_SUMS, first + TILE_ROW_BYTES, stride);
    if (tokens > TILE_ROWS) {
        _tile_stored(SECOND_LOW_SUMS, first + TILE_ROWS * stride, stride);
        _tile_stored(SECOND_HIGH_SUMS, first + TILE_ROWS * stride + TILE_ROW_BYTES, stride);
    }
}

/* Adds STEP_BYTES of a panel times TILE_ROW_BYTES of each token, by the instruction `dot`. Loads
 * and products alternate, since a load waits for the products that read its tile. */
#define MULTIPLY_STEP(dot, weights, x, tokens)                                                     \
    do {                                                                                           \
        _tile_loadd(FIRST_TOKENS, x, TILE_ROW_BYTES);                                              \
        _tile_loadd(LOW_WEIGHTS, weights, LINE_BYTES);                                             \
        dot(FIRST_LOW_SUMS, FIRST_TOKENS, LOW_WEIGHTS);                                            \
        _tile_loadd(HIGH_WEIGHTS, (weights) + TILE_ROW_BYTES, LINE_BYTES);                         \
        dot(FIRST_HIGH_SUMS, FIRST_TOKENS, HIGH_WEIGHTS);                                          \
        if ((tokens) > TILE_ROWS) {                                                                \
            _tile_loadd(SECOND_TOKENS, (x) + (size_t)TILE_ROWS * TILE_ROW_BYTES, TILE_ROW_BYTES);  \
            dot(SECOND_LOW_SUMS, SECOND_TOKENS, LOW_WEIGHTS);                                      \
            dot(SECOND_HIGH_SUMS, SECOND_TOKENS, HIGH_WEIGHTS);                                    \
        }                                                                                          \
    } while (0)

/* Runs `dot` on the tiles as they are, and adds up the products of their 32-bit lanes. */
#define REPEAT_IN_TILES(dot, rounds, lanes)                                                        \
    do {                                                                                           \
        configure_tiles(AMX_TOKENS);                                                               \
        for (size_t round = 0; round < (rounds); round++) {                                        \
            dot(FIRST_LOW_SUMS, FIRST_TOKENS, LOW_WEIGHTS);                                        \
            dot(FIRST_HIGH_SUMS, FIRST_TOKENS, HIGH_WEIGHTS);                                      \
            dot(SECOND_LOW_SUMS, SECOND_TOKENS, LOW_WEIGHTS);                                      \
            dot(SECOND_HIGH_SUMS, SECOND_TOKENS, HIGH_WEIGHTS);                                    \
        }                                                                                          \
        (lanes) = (double)(rounds)*AMX_TOKENS * PANEL_ROWS * TILE_ROWS;                            \
    } while (0)

/* Returns where the next call goes on. */
DN_INLINE const char *prefetch_span(const char *ahead, size_t bytes)
{
    for (size_t done = 0; done < bytes; done += 64)
        __builtin_prefetch(ahead + done, 0, 2);
    return ahead + bytes;
}

#endif
