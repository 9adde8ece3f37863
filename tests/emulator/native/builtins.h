// The CUDA built-ins, for g++. Only the overloads that CUDA has are declared.
#pragma once
#include "interface.h"

// GCC's sanitiser does not see a struct that a call takes or returns straight from memory, so
// everything is inlined into the kernel.
#define __global__ __attribute__((flatten, noinline))
#define __device__
#define __host__
#define __constant__ const
#define __forceinline__ inline
#define __noinline__
#define __restrict__
#define __align__(bytes) __attribute__((aligned(bytes)))

#define threadIdx (emulator::thread_index())
#define blockIdx (emulator::block_index())
#define blockDim (emulator::block_shape())
#define gridDim (emulator::grid_shape())
#define CALLER emulator::Site site = {__builtin_FILE(), __builtin_LINE()}

using size_t = decltype(sizeof(0));
constexpr int warpSize = 32;
extern "C" int printf(const char* format, ...);

namespace emulator {

template <class To, class From>
To same_bits(From value) {
    To result = {};
    __builtin_memcpy(&result, &value, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
    return result;
}

template <class T>
T shuffle(unsigned mask, T value, int source_lane, Site site) {
    Word bits = same_bits<Word>(value);
    return same_bits<T>(collective(Collective::shuffle, mask, bits, source_lane, site));
}

#ifdef __SANITIZE_THREAD__
template <class T>
__attribute__((no_sanitize_thread, noipa)) T exchange_unseen(T* address, T value) {
    T old = *address;
    *address = value;
    return old;
}

template <class T, class Update>
T atomic(T* address, Update update) {
    check_atomic(address, sizeof(T));
    T old = exchange_unseen(address, T());
    exchange_unseen(address, update(old));
    return old;
}
#else
template <class T, class Update>
T atomic(T* address, Update update) {
    threads_matter = true;
    T old = *address;
    *address = update(old);
    return old;
}
#endif

}  // namespace emulator

// Vectors

#define VECTOR2(name, T)                         \
    struct alignas(2 * sizeof(T)) name {         \
        T x, y;                                  \
    };                                           \
    inline name make_##name(T x, T y) { return {x, y}; }
#define VECTOR4(name, T)                         \
    struct alignas(4 * sizeof(T)) name {         \
        T x, y, z, w;                            \
    };                                           \
    inline name make_##name(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTOR2(int2, int)
VECTOR2(uint2, unsigned)
VECTOR2(float2, float)
VECTOR2(double2, double)
VECTOR2(longlong2, long long)
VECTOR2(ulonglong2, unsigned long long)
VECTOR4(uchar4, unsigned char)
VECTOR4(int4, int)
VECTOR4(uint4, unsigned)
VECTOR4(float4, float)
#undef VECTOR2
#undef VECTOR4

// Barriers and votes

inline void __syncthreads(CALLER) { emulator::barrier(false, site); }
inline int __syncthreads_count(int predicate, CALLER) { return emulator::barrier(predicate, site); }
inline int __syncthreads_or(int predicate, CALLER) { return emulator::barrier(predicate, site) > 0; }
inline int __syncthreads_and(int predicate, CALLER) { return !emulator::barrier(!predicate, site); }
inline void __trap(CALLER) { emulator::trap(site); }

inline void __syncwarp(unsigned mask = ~0u, CALLER) {
    emulator::collective(emulator::Collective::sync, mask, 0, 0, site);
}
inline unsigned __ballot_sync(unsigned mask, int predicate, CALLER) {
    return emulator::collective(emulator::Collective::ballot, mask, predicate != 0, 0, site);
}
inline int __any_sync(unsigned mask, int predicate, CALLER) {
    return emulator::collective(emulator::Collective::any, mask, predicate != 0, 0, site) != 0;
}
inline int __all_sync(unsigned mask, int predicate, CALLER) {
    return emulator::collective(emulator::Collective::all, mask, predicate == 0, 0, site) == 0;
}

// Shuffles. A lane whose source lies outside its group of `width` lanes keeps its own value.

#define SHUFFLES(T)                                                                            \
    inline T __shfl_sync(unsigned mask, T value, int source, int width = 32, CALLER) {         \
        int first = emulator::lane_index() & -width;                                           \
        return emulator::shuffle(mask, value, first | (source & (width - 1)), site);           \
    }                                                                                          \
    inline T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = 32, CALLER) {  \
        int lane = emulator::lane_index(), source = lane - int(delta & 31);                    \
        return emulator::shuffle(mask, value, source < (lane & -width) ? lane : source, site); \
    }                                                                                          \
    inline T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = 32, CALLER) { \
        int lane = emulator::lane_index(), source = lane + int(delta & 31);                    \
        int last = lane | (width - 1);                                                         \
        return emulator::shuffle(mask, value, source > last ? lane : source, site);            \
    }                                                                                          \
    inline T __shfl_xor_sync(unsigned mask, T value, int flipped, int width = 32, CALLER) {    \
        int lane = emulator::lane_index(), source = lane ^ (flipped & 31);                     \
        int last = lane | (width - 1);                                                         \
        return emulator::shuffle(mask, value, source > last ? lane : source, site);            \
    }
SHUFFLES(int)
SHUFFLES(unsigned)
SHUFFLES(long)
SHUFFLES(unsigned long)
SHUFFLES(long long)
SHUFFLES(unsigned long long)
SHUFFLES(float)
SHUFFLES(double)
#undef SHUFFLES
#undef CALLER

// Atomics

#define ATOMIC(name, T, result)                                                \
    inline T name(T* address, T value) {                                       \
        return emulator::atomic(address, [=](T old) -> T { return result; });  \
    }
#define INTEGER_ATOMICS(T)                                                                    \
    ATOMIC(atomicAdd, T, old + value)                                                         \
    ATOMIC(atomicMin, T, old < value ? old : value)                                           \
    ATOMIC(atomicMax, T, old > value ? old : value)                                           \
    ATOMIC(atomicOr, T, old | value)                                                          \
    ATOMIC(atomicAnd, T, old & value)                                                         \
    ATOMIC(atomicXor, T, old ^ value)                                                         \
    ATOMIC(atomicExch, T, value)                                                              \
    inline T atomicCAS(T* address, T expected, T value) {                                     \
        return emulator::atomic(address, [=](T old) { return old == expected ? value : old; }); \
    }
INTEGER_ATOMICS(int)
INTEGER_ATOMICS(unsigned)
INTEGER_ATOMICS(unsigned long long)
ATOMIC(atomicMin, long long, old < value ? old : value)
ATOMIC(atomicMax, long long, old > value ? old : value)
ATOMIC(atomicSub, int, old - value)
ATOMIC(atomicSub, unsigned, old - value)
#undef INTEGER_ATOMICS
#undef ATOMIC

// Memory

template <class T>
T __ldg(const T* address) { return *address; }
template <class T>
T __ldcs(const T* address) { return *address; }

inline void* memcpy(void* target, const void* source, size_t size) {
#ifdef __SANITIZE_THREAD__
    emulator::check_read(source, size);
    emulator::check_write(target, size);
    asm("" : "+r"(size));  // a known size would become plain accesses, and be seen twice
#endif
    return __builtin_memcpy(target, source, size);
}
inline void* memset(void* target, int byte, size_t size) {
#ifdef __SANITIZE_THREAD__
    emulator::check_write(target, size);
    asm("" : "+r"(size));
#endif
    return __builtin_memset(target, byte, size);
}

// Bits

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
    return (emulator::Word(high) << 32 | low) >> (shift & 31);
}
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
    return (emulator::Word(high) << 32 | low) << (shift & 31) >> 32;
}
inline unsigned __umulhi(unsigned a, unsigned b) { return emulator::Word(a) * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
    return static_cast<unsigned __int128>(a) * b >> 64;
}
inline long long __double_as_longlong(double x) { return emulator::same_bits<long long>(x); }
inline double __longlong_as_double(long long x) { return emulator::same_bits<double>(x); }
inline int __float_as_int(float x) { return emulator::same_bits<int>(x); }
inline unsigned __float_as_uint(float x) { return emulator::same_bits<unsigned>(x); }
inline float __int_as_float(int x) { return emulator::same_bits<float>(x); }
inline float __uint_as_float(unsigned x) { return emulator::same_bits<float>(x); }

// Arithmetic. There is no exp or log: a GPU's would give other bits than this machine's.

inline double rint(double x) { return __builtin_rint(x); }
inline double floor(double x) { return __builtin_floor(x); }
inline double ceil(double x) { return __builtin_ceil(x); }
inline double fabs(double x) { return __builtin_fabs(x); }
inline double sqrt(double x) { return __builtin_sqrt(x); }
inline double copysign(double x, double sign) { return __builtin_copysign(x, sign); }
inline bool isnan(double x) { return x != x; }
inline bool isinf(double x) { return __builtin_isinf(x); }
inline bool isfinite(double x) { return __builtin_isfinite(x); }

// As on a GPU, a NaN loses and -0.0 is less than 0.0; C leaves the second open.
inline double fmin(double a, double b) {
    return a < b || b != b || (a == b && __builtin_signbit(a)) ? a : b;
}
inline double fmax(double a, double b) {
    return a > b || b != b || (a == b && __builtin_signbit(b)) ? a : b;
}
inline double min(double a, double b) { return fmin(a, b); }
inline double max(double a, double b) { return fmax(a, b); }

inline long long __double2ll_rn(double x) {
    if (x >= 0x1p63) return __LONG_LONG_MAX__;
    if (!(x > -0x1p63)) return -__LONG_LONG_MAX__ - 1;
    return static_cast<long long>(rint(x));
}

#define MIN_MAX(Result, A, B)                                               \
    inline Result min(A a, B b) { return (Result)a < (Result)b ? a : b; }   \
    inline Result max(A a, B b) { return (Result)a > (Result)b ? a : b; }
#define INTEGER_FUNCTIONS(T)                          \
    MIN_MAX(T, T, T)                                  \
    MIN_MAX(unsigned T, unsigned T, unsigned T)       \
    MIN_MAX(unsigned T, unsigned T, T)                \
    MIN_MAX(unsigned T, T, unsigned T)                \
    inline T abs(T x) { return x < 0 ? -x : x; }
INTEGER_FUNCTIONS(int)
INTEGER_FUNCTIONS(long)
INTEGER_FUNCTIONS(long long)
#undef INTEGER_FUNCTIONS
#undef MIN_MAX
inline double abs(double x) { return fabs(x); }
inline long long llabs(long long x) { return abs(x); }
