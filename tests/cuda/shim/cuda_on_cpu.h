// Runs CUDA kernels on one CPU thread. Blocks run one after another, and each thread of a block is a fiber.
//
// A fiber runs until it needs the others. At a warp's exchange it passes to the next lane, and at a barrier to the
// next thread, so one warp runs far ahead of the rest and a missing barrier shows. The order of the blocks, and
// that of a block's warps, is reversed half of the time. Lanes that disagree on where they are abort the process.

#undef _FORTIFY_SOURCE  // it forbids a jump to another stack
#include <math.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include <utility>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static

static struct { unsigned x, y; } threadIdx, blockIdx, blockDim, gridDim;
alignas(16) static unsigned long long shared_words[8192 + 64];

namespace shim {
constexpr int MAX_THREADS = 1024, STACK_BYTES = (1 << 15) + 320;
enum Place { RUNNING, EXCHANGE, BARRIER, FINISHED };

struct Fiber {
    jmp_buf resume;
    Place place;
    unsigned n_exchanges, n_barriers;
};
static Fiber fibers[MAX_THREADS];
static jmp_buf launcher;
static void (*run_thread)(void **);
static void **arguments;
static unsigned long long exchanged[2][32];
static int votes[3];
static unsigned coin = 1, warp_flip;  // a thread's turn is its index ^ warp_flip

inline bool toss() { return (coin = coin * 1664525 + 1013904223) >> 31; }

inline void require(bool holds, const char *fault) {
    if (!holds) fprintf(stderr, "CUDA shim: %s (block %u, thread %u)\n", fault, blockIdx.x, threadIdx.x), abort();
}

__attribute__((noinline)) static void pass_to(unsigned next) {
    if (next == threadIdx.x || _setjmp(fibers[threadIdx.x].resume)) return;
    threadIdx.x = next;
    _longjmp(next < MAX_THREADS ? fibers[next].resume : launcher, 1);
}

inline void wait_for_block(Place place) {
    unsigned own = threadIdx.x;
    fibers[own].place = place;
    if (own % 32) require(fibers[own - 1].place != EXCHANGE, "a lane skipped its warp's exchange");
    unsigned turn = own ^ warp_flip;
    if (turn) require(fibers[(turn - 1) ^ warp_flip].place == place, "only some threads reached a barrier");
    pass_to(turn + 1 < blockDim.x ? (turn + 1) ^ warp_flip : place == BARRIER ? warp_flip : MAX_THREADS);
}

// Returns the values that all the lanes passed.
inline const unsigned long long *exchange(unsigned long long value) {
    unsigned own = threadIdx.x;
    if (own % 32) require(fibers[own - 1].place == EXCHANGE, "a lane skipped its warp's exchange");
    unsigned long long *values = exchanged[fibers[own].n_exchanges++ % 2];
    fibers[own].place = EXCHANGE, values[own % 32] = value;
    pass_to(own % 32 < 31 ? own + 1 : own - 31);
    return values;
}

static void serve() {
    pass_to(MAX_THREADS);
    for (;;) run_thread(arguments), wait_for_block(FINISHED);
}

__attribute__((noinline)) static void start_fiber(unsigned thread) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = malloc(STACK_BYTES), context.uc_stack.ss_size = STACK_BYTES;
    makecontext(&context, serve, 0);
    threadIdx.x = thread;
    if (!_setjmp(launcher)) setcontext(&context);
}

__attribute__((noinline)) static void run_block(unsigned shared_bytes) {
    memset(shared_words, 0xA5, shared_bytes + 512);
    for (unsigned thread = 0; thread < blockDim.x; thread++) fibers[thread].n_exchanges = fibers[thread].n_barriers = 0;
    votes[0] = 0, threadIdx.x = warp_flip = toss() ? blockDim.x - 32 : 0;
    if (!_setjmp(launcher)) _longjmp(fibers[warp_flip].resume, 1);
    for (int at = 0; at < 512; at++)
        require(((unsigned char *)shared_words)[shared_bytes + at] == 0xA5, "a write past the shared memory");
}

template <class... Parameters, size_t... Index>
void call(void (*kernel)(Parameters...), void **values, std::index_sequence<Index...>) {
    kernel(*(Parameters *)values[Index]...);
}

// `shape` is the grid's width and height, the threads, the shared bytes, and then the bytes of each argument.
template <auto Kernel, class... Parameters> void launch(void (*)(Parameters...), const unsigned *shape, void **values) {
    const unsigned *given = shape + 4;
    (require(*given++ == sizeof(Parameters), "an argument of the wrong size"), ...);
    require(*given == 0, "too many arguments");
    run_thread = [](void **values) { call(Kernel, values, std::index_sequence_for<Parameters...>()); };
    arguments = values, gridDim = {shape[0], shape[1]}, blockDim = {shape[2], 1};
    bool is_backwards = toss();
    for (unsigned turn = 0, count = gridDim.x * gridDim.y; turn < count; turn++) {
        unsigned block = is_backwards ? count - 1 - turn : turn;
        blockIdx = {block % gridDim.x, block / gridDim.x};
        run_block(shape[3]);
    }
}

__attribute__((constructor)) static void start_fibers() {
    for (unsigned thread = 0; thread < MAX_THREADS; thread++) start_fiber(thread);
}

template <class To, class From> To bits_as(From value) {
    To out = {};
    memcpy(&out, &value, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
    return out;
}

template <class T> T shuffle(T value, unsigned source) { return bits_as<T>(exchange(bits_as<unsigned long long>(value))[source % 32]); }
}  // namespace shim

#define LAUNCHER(kernel) \
    extern "C" void launch_##kernel(const unsigned *shape, void **values) { shim::launch<kernel>(kernel, shape, values); }

inline int __syncthreads_count(int vote) {
    unsigned round = shim::fibers[threadIdx.x].n_barriers++;
    shim::votes[round % 3] += vote != 0, shim::votes[(round + 1) % 3] = 0;
    shim::wait_for_block(shim::BARRIER);
    return shim::votes[round % 3];
}
inline int __syncthreads_or(int vote) { return __syncthreads_count(vote) != 0; }
inline void __syncthreads() { __syncthreads_count(0); }
inline void __syncwarp() { shim::exchange(0); }

template <class T> T __shfl_sync(unsigned, T value, int source) { return shim::shuffle(value, source); }
template <class T> T __shfl_xor_sync(unsigned, T value, int mask) { return shim::shuffle(value, threadIdx.x ^ mask); }
template <class T> T __shfl_up_sync(unsigned, T value, unsigned step) {
    return shim::shuffle(value, threadIdx.x % 32 >= step ? threadIdx.x - step : threadIdx.x);
}
inline unsigned __ballot_sync(unsigned, int vote) {
    const unsigned long long *votes = shim::exchange(vote != 0);
    unsigned mask = 0;
    for (int lane = 0; lane < 32; lane++) mask |= votes[lane] << lane;
    return mask;
}

template <class T, class U> T atomicAdd(T *place, U value) { return std::exchange(*place, *place + value); }
template <class T> T atomicMax(T *place, T value) { return std::exchange(*place, *place < value ? value : *place); }
template <class T> T atomicCAS(T *place, T expected, T value) { return std::exchange(*place, *place == expected ? value : *place); }

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned picks) {
    unsigned long long bytes = (unsigned long long)high << 32 | low;
    unsigned out = 0;
    for (int k = 0; k < 4; k++) out |= (bytes >> 8 * (picks >> 4 * k & 7) & 255) << 8 * k;
    return out;
}
inline int __popc(unsigned word) { return __builtin_popcount(word); }
inline int __clz(unsigned word) { return word ? __builtin_clz(word) : 32; }
inline int __ffs(unsigned word) { return __builtin_ffs(word); }
inline float __int_as_float(int word) { return shim::bits_as<float>(word); }
inline float __uint_as_float(unsigned word) { return shim::bits_as<float>(word); }
inline int __float_as_int(float value) { return shim::bits_as<int>(value); }
inline unsigned __float_as_uint(float value) { return shim::bits_as<unsigned>(value); }
inline double __longlong_as_double(long long word) { return shim::bits_as<double>(word); }
inline long long __double_as_longlong(double value) { return shim::bits_as<long long>(value); }
