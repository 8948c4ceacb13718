// Short type names, and what the threads of a warp or a block do together.
//
// A function whose name starts with warp_ or block_ must be called by every thread of the warp or the block.
// Python lays out the structs that it passes by reading their declarations, so their fields stay plain.

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;

#define KERNEL(...) extern "C" __global__ void __launch_bounds__(__VA_ARGS__)
#define DEVICE __device__ __forceinline__
#define UNROLLED(index, count) _Pragma("unroll") for (int index = 0; index < (count); index++)

constexpr int WARP = 32, NONE = -1;
constexpr u32 ALL_LANES = ~0u;

extern __shared__ u64 shared_words[];  // as many as the launch asks for

// As on the CPU: `left` where it wins, and otherwise `right`, which settles what NaN does.
template <class T> DEVICE T minimum(T left, T right) { return left < right ? left : right; }
template <class T> DEVICE T maximum(T left, T right) { return left > right ? left : right; }

constexpr u32 SIGN = 1u << 31;

// A float32's bits, changed so that they sort as the values do.
DEVICE u32 sortable(float value) {
    return __float_as_uint(value) ^ (__float_as_uint(value) >= SIGN ? ~0u : SIGN);
}
DEVICE float unsortable(u32 word) { return __uint_as_float(word ^ (word >= SIGN ? SIGN : ~0u)); }

DEVICE int lane() { return threadIdx.x % WARP; }
DEVICE int warp() { return threadIdx.x / WARP; }
DEVICE i64 grid_thread() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }
DEVICE i64 grid_threads() { return i64(gridDim.x) * blockDim.x; }

// The values of four consecutive rows, which move in one instruction.
template <class T> struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) Four {
    T values[4];
    DEVICE T &operator[](int index) { return values[index]; }
};
template <class T> DEVICE Four<T> &four(T *values, i64 first) { return *(Four<T> *)(values + first); }

// Reads a small struct in one instruction, where the compiler would take one for every few fields.
template <class T> DEVICE T load_whole(const T *source) {
    static_assert(sizeof(T) == 16 && alignof(T) == 16);
    Four<int> bits = *(const Four<int> *)source;
    T whole;
    memcpy(&whole, &bits, sizeof(T));
    return whole;
}

struct Add {
    template <class T> DEVICE T operator()(T a, T b) const { return a + b; }
};
struct Larger {
    template <class T> DEVICE T operator()(T a, T b) const { return maximum(a, b); }
};
struct Smaller {
    template <class T> DEVICE T operator()(T a, T b) const { return minimum(a, b); }
};

// Combines the values of each run of WIDTH lanes. All of them get the result.
template <int WIDTH = WARP, class T, class Combine> DEVICE T warp_reduce(T value, Combine combine) {
#pragma unroll
    for (int step = WIDTH / 2; step; step /= 2)
        value = combine(value, __shfl_xor_sync(ALL_LANES, value, step));
    return value;
}

// The sum of this lane's value and those of the lanes a multiple of STEP before it.
template <int STEP = 1, class T> DEVICE T warp_running_total(T value) {
#pragma unroll
    for (int step = STEP; step < WARP; step *= 2) {
        T before = __shfl_up_sync(ALL_LANES, value, step);
        if (lane() >= step) value += before;
    }
    return value;
}

template <class T, class Combine> DEVICE T block_reduce(T value, Combine combine) {
    __shared__ T by_warp[WARP];
    value = warp_reduce(value, combine);
    if (blockDim.x == WARP) return value;
    __syncthreads();
    if (lane() == 0) by_warp[warp()] = value;
    __syncthreads();
    int n_warps = blockDim.x / WARP;  // a power of two
    value = by_warp[lane() & (n_warps - 1)];
    for (int step = n_warps / 2; step; step /= 2)
        value = combine(value, __shfl_xor_sync(ALL_LANES, value, step));
    return value;
}

template <class T> struct Tally {
    T before, total;
};

// The sum of the values of the earlier threads, and of all of them.
template <class T> DEVICE Tally<T> block_tally(T value) {
    __shared__ T by_warp[WARP];
    T running = warp_running_total(value);
    __syncthreads();
    if (lane() == WARP - 1) by_warp[warp()] = running;
    __syncthreads();
    Tally<T> tally = {running - value, 0};
    for (int other = 0; other < blockDim.x / WARP; other++) {
        tally.before += other < warp() ? by_warp[other] : 0;
        tally.total += by_warp[other];
    }
    return tally;
}

DEVICE void add_global(i64 *sum, i64 value) { atomicAdd((u64 *)sum, u64(value)); }

// Shared memory has no 64-bit addition of its own, and two halves with a carry beat the compiler's loop.
DEVICE void add_halves(u32 *low_sum, u32 *high_sum, i64 value) {
    u32 low = u32(value), carry = atomicAdd(low_sum, low) + low < low;
    if (u32 high = u32(value >> 32) + carry) atomicAdd(high_sum, high);
}
DEVICE void add_shared(i64 *sum, i64 value) { add_halves((u32 *)sum, (u32 *)sum + 1, value); }
