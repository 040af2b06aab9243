/* The emulator's twin of the file of this name in src/, which says what each function does. */
#ifndef DUNLIN_EXECUTOR_CUDA_DEVICE_INSTRUCTIONS_CUH
#define DUNLIN_EXECUTOR_CUDA_DEVICE_INSTRUCTIONS_CUH

#include "cuda_builtins.h"

#define DN_DEVICE static __forceinline__
#define DN_METHOD __forceinline__
#define DN_UNROLL
#define DN_NO_UNROLL

#define DN_KERNEL(name, arguments, threads, blocks)                                                \
    EMU_KERNEL(name, arguments, threads, name##_body, name##_register)
#define EMU_KERNEL(name, arguments, threads, body, enrol)                                          \
    DN_DEVICE void body(const arguments a);                                                        \
    __attribute__((constructor, no_sanitize("thread"))) static void enrol()                        \
    {                                                                                              \
        static emu_kernel kernel = {#name, [](const void *a) { body(*(const arguments *)a); },     \
                                    sizeof(arguments), threads};                                   \
        emu_register(&kernel);                                                                     \
    }                                                                                              \
    DN_DEVICE void body([[maybe_unused]] const arguments a)

template <typename T> DN_DEVICE T *dn_shared()
{
    return static_cast<T *>(emu_shared_memory());
}

#define dn_wait_for_earlier_kernels emu_wait_for_earlier_kernels
#define dn_let_next_kernel_start emu_let_next_kernel_start
#define dn_commit_copies emu_commit_copies
#define dn_count_in_order atomicInc
#define dn_pin(value) (value)
#define dn_low_twice(pair) (((pair)&0xffffU) * 0x10001)
#define dn_high_twice(pair) (((pair) >> 16) * 0x10001)
#define dn_fast_reciprocal(x) (1 / (x))

/* The host's compiler may split an access, which would hide its alignment and cost more checks. */
template <typename T> DN_DEVICE T dn_load(const void *from)
{
    if constexpr (sizeof(T) == 16)
        return __builtin_bit_cast(T, emu_load_16(from));
    if ((uintptr_t)from % sizeof(T))
        emu_check_alignment(from, sizeof(T));
    return *static_cast<const T *>(from);
}

template <typename T> DN_DEVICE void dn_store(void *to, T value)
{
    if constexpr (sizeof(T) == 16)
        return emu_store_16(to, __builtin_bit_cast(emu_words, value));
    if ((uintptr_t)to % sizeof(T))
        emu_check_alignment(to, sizeof(T));
    *static_cast<T *>(to) = value;
}

DN_DEVICE uint4 dn_load_weights(const void *from)
{
    emu_words words = emu_load_weights(from);
    return {words[0], words[1], words[2], words[3]};
}

DN_DEVICE void dn_prefetch_l2(const void *)
{
}

template <int bytes>
DN_DEVICE void dn_copy_async_part(void *shared, const void *from, uint32_t read)
{
    static_assert(bytes == 4 || bytes == 8 || bytes == 16);
    emu_copy_async(shared, from, bytes, read);
}

template <int pending> DN_DEVICE void dn_wait_for_copies()
{
    emu_wait_for_copies(pending);
}

template <bool transposed = false, int count>
DN_DEVICE void dn_load_matrices(uint32_t (&out)[count], const void *shared_row, EMU_LINE)
{
    emu_words words = emu_load_matrices(shared_row, count, transposed, line);
    out[0] = words[0], out[1] = words[1];
    if constexpr (count == 4)
        out[2] = words[2], out[3] = words[3];
}

DN_DEVICE uint32_t dn_transpose_matrix(uint32_t pair, EMU_LINE)
{
    return emu_transpose_matrix(pair, line);
}

#define EMU_MMA(name, type, T)                                                                     \
    DN_DEVICE void name(T(&c)[4], const uint32_t(&a)[4], uint32_t b0, uint32_t b1, EMU_LINE)       \
    {                                                                                              \
        typedef T sums __attribute__((vector_size(16)));                                           \
        sums d = (sums)emu_mma(type, (emu_words)sums{c[0], c[1], c[2], c[3]},                      \
                               emu_words{a[0], a[1], a[2], a[3]}, b0, b1, line);                   \
        c[0] = d[0], c[1] = d[1], c[2] = d[2], c[3] = d[3];                                        \
    }
EMU_MMA(dn_mma_bf16, EMU_BF16, float)
EMU_MMA(dn_mma_f16, EMU_F16, float)
EMU_MMA(dn_mma_int8, EMU_INT8, int32_t)

template <typename T> DN_DEVICE T dn_shuffle(T value, unsigned from_lane, EMU_LINE)
{
    if constexpr (sizeof(T) == 8)
        return __builtin_bit_cast(
            T, emu_shuffle(__builtin_bit_cast(uint64_t, value), from_lane, line));
    else
        return __builtin_bit_cast(
            T, (uint32_t)emu_shuffle(__builtin_bit_cast(uint32_t, value), from_lane, line));
}

template <typename T> DN_DEVICE T dn_shuffle_xor(T value, unsigned lane_mask, EMU_LINE)
{
    return dn_shuffle(value, threadIdx.x ^ lane_mask, line);
}

DN_DEVICE uint32_t dn_ballot(bool vote, EMU_LINE)
{
    return emu_ballot(vote, line);
}

DN_DEVICE uint32_t emu_picked_byte(uint64_t bytes, uint32_t nibble)
{
    uint8_t byte = bytes >> 8 * (nibble & 7);
    return nibble & 8 ? (byte >> 7) * 0xff : byte;
}

DN_DEVICE uint32_t dn_permute_bytes(uint32_t low, uint32_t high, uint32_t selector)
{
    uint64_t bytes = (uint64_t)high << 32 | low;
    return emu_picked_byte(bytes, selector) | emu_picked_byte(bytes, selector >> 4) << 8 |
           emu_picked_byte(bytes, selector >> 8) << 16 |
           emu_picked_byte(bytes, selector >> 12) << 24;
}

DN_DEVICE uint32_t dn_and_or(uint32_t value, uint32_t mask, uint32_t bits)
{
    return (value & mask) | bits;
}

#define dn_pack_bf16(...) emu_pack_pair(EMU_BF16, __VA_ARGS__)
#define dn_pack_f16(...) emu_pack_pair(EMU_F16, __VA_ARGS__)
#define dn_fma_bf16x2(...) emu_fma_pair(EMU_BF16, __VA_ARGS__)
#define dn_fma_f16x2(...) emu_fma_pair(EMU_F16, __VA_ARGS__)
#define dn_widen_f16 dn_from_f16

DN_DEVICE float dn_fast_exp2(float x)
{
    return x < -126 ? 0 : exp2f(x);
}

#endif
