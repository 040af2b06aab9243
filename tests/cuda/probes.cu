/* Kernels that try the emulator: each instruction, and each mistake that it should catch. */
#include "executor/cuda/device/device.cuh"

struct probe_arguments {
    uint32_t *words;
    const uint32_t *on_host;
};

#define PROBE(name) DN_KERNEL(probe_##name, probe_arguments, 64, 1)

/* A thread has 16 words: those of A, B and C, in the order of the instruction's registers. */
template <typename T, typename F> DN_DEVICE void multiply(uint32_t *words, F instruction)
{
    uint32_t *own = words + 16 * threadIdx.x, a[4] = {own[0], own[1], own[2], own[3]};
    T *sums = reinterpret_cast<T *>(own + 6), c[4] = {sums[0], sums[1], sums[2], sums[3]};
    instruction(c, a, own[4], own[5]);
    for (int i = 0; i < 4; i++)
        sums[i] = c[i];
}

PROBE(mma_bf16)
{
    multiply<float>(a.words, [](auto &...operands) { dn_mma_bf16(operands...); });
}

PROBE(mma_f16)
{
    multiply<float>(a.words, [](auto &...operands) { dn_mma_f16(operands...); });
}

PROBE(mma_int8)
{
    multiply<int32_t>(a.words, [](auto &...operands) { dn_mma_int8(operands...); });
}

/* A thread's first four words are its row. It gives the plain and the transposed fragments. */
PROBE(matrices)
{
    uint32_t *own = a.words + 16 * threadIdx.x, plain[4], transposed[4], two[2];
    uint4 *row = dn_shared<uint4>() + threadIdx.x;
    dn_copy_async<16>(row, own);
    dn_commit_copies();
    dn_wait_for_copies<0>();
    __syncwarp();
    dn_load_matrices(plain, row);
    dn_load_matrices<true>(transposed, row);
    dn_load_matrices<true>(two, row);
    for (int i = 0; i < 4; i++) {
        own[i] = plain[i];
        own[4 + i] = transposed[i];
        own[8 + i] = dn_transpose_matrix(plain[i]);
        own[12 + i] = two[i % 2];
    }
}

/* From a thread's first three words. */
PROBE(scalars)
{
    uint32_t *own = a.words + 16 * threadIdx.x, x = own[0], y = own[1], z = own[2];
    own[3] = dn_pack_bf16(__uint_as_float(x), __uint_as_float(y));
    own[4] = dn_pack_f16(__uint_as_float(x), __uint_as_float(y));
    own[5] = dn_fma_bf16x2(x, y, z);
    own[6] = dn_fma_f16x2(x, y, z);
    own[7] = dn_permute_bytes(x, y, z);
    own[8] = dn_and_or(x, y, z);
    own[9] = dn_shuffle(x, y);
    own[10] = dn_ballot(x & 1);
    own[11] = dn_warp_sum(x);
    own[12] = __float_as_uint(dn_widen_f16(x));
}

/* Each thread takes a ticket. */
PROBE(order)
{
    a.words[1 + blockIdx.x * blockDim.x + threadIdx.x] = atomicAdd(a.words, 1U);
}

PROBE(fresh_shared)
{
    a.words[threadIdx.x] = dn_shared<uint32_t>()[threadIdx.x];
}

PROBE(past_the_end)
{
    a.words[0] = a.words[1024];
}

PROBE(before_the_start)
{
    a.words[-1] = 0;
}

PROBE(host_pointer)
{
    a.words[0] = *a.on_host;
}

PROBE(misaligned)
{
    a.words[0] = dn_load<uint4>(a.words + 2).y;
}

PROBE(past_shared)
{
    dn_shared<uint32_t>()[193 + threadIdx.x] = 0;
}

PROBE(past_local)
{
    uint32_t local[4] = {};
    local[threadIdx.x] = 1;
    a.words[0] = local[0];
}

template <unsigned distance, bool syncs_warp> DN_DEVICE void exchange(uint32_t *words)
{
    dn_shared<uint32_t>()[threadIdx.x] = threadIdx.x;
    if (syncs_warp)
        __syncwarp();
    words[threadIdx.x] = dn_shared<uint32_t>()[threadIdx.x ^ distance];
}

PROBE(ordered_lanes)
{
    exchange<1, true>(a.words);
}

PROBE(racing_lanes)
{
    exchange<1, false>(a.words);
}

PROBE(racing_warps)
{
    exchange<DN_WARP, true>(a.words);
}

PROBE(early_overwrite)
{
    a.words[threadIdx.x] = dn_shared<uint32_t>()[threadIdx.x ^ DN_WARP];
    dn_shared<uint32_t>()[threadIdx.x] = 0;
}

PROBE(short_wait)
{
    uint32_t *own = dn_shared<uint32_t>() + 2 * threadIdx.x;
    for (int i = 0; i < 2; i++) {
        dn_copy_async<4>(own + i, a.words);
        dn_commit_copies();
    }
    dn_wait_for_copies<1>();
    a.words[1 + threadIdx.x] = own[1];
}

PROBE(split_warp)
{
    if (dn_lane() < 16)
        a.words[threadIdx.x] = dn_shuffle(1, 0);
}

PROBE(split_block)
{
    if (dn_warp())
        __syncthreads(); // NOLINT(bugprone-branch-clone)
    else
        __syncthreads();
    a.words[threadIdx.x] = 0;
}

/* These run in turn, each overlapping the last. */
PROBE(writes)
{
    dn_wait_for_earlier_kernels();
    a.words[threadIdx.x] = 1;
}

PROBE(waits_first)
{
    dn_wait_for_earlier_kernels();
    dn_let_next_kernel_start();
    a.words[512] = 0;
}

PROBE(lets_start_first)
{
    dn_let_next_kernel_start();
    dn_wait_for_earlier_kernels();
    a.words[512] = 0;
}

PROBE(reads_early)
{
    uint32_t word = a.words[threadIdx.x];
    dn_wait_for_earlier_kernels();
    a.words[256 + threadIdx.x] = word;
}

PROBE(reads_as_weights)
{
    dn_wait_for_earlier_kernels();
    a.words[256 + threadIdx.x] = dn_load_weights(a.words).x;
}
