// What compiled kernels and the emulator's runtime know of each other.
// It includes nothing: NVRTC has no standard headers either, and kernels compile faster.
#pragma once

struct uint3 {
    unsigned x, y, z;
};

#pragma GCC visibility push(default)
namespace emulator {

using Word = unsigned long long;

struct Site {
    const char* file;
    int line;
};

enum class Collective { sync, shuffle, ballot, any, all };

// Mirrored by `KernelRecord` in records.py.
struct Kernel {
    void (*run)(const Word* arguments);
    const char* parameter_codes;  // a kind letter and a size digit for each parameter
    const char* parameter_text;
    long long max_threads;
    const char* constants_begin;
    const char* constants_end;
};

// These never change during one thread's life, so the compiler may merge or delay the calls.
__attribute__((const)) uint3 thread_index();
__attribute__((const)) uint3 block_index();
__attribute__((const)) uint3 block_shape();
__attribute__((const)) uint3 grid_shape();
__attribute__((const)) int lane_index();

// Set by whatever lets the threads of a block act differently, or lets their number show.
extern bool threads_matter;
extern char dynamic_shared[];

int barrier(bool predicate, Site site);  // returns how many threads passed true
Word collective(Collective kind, unsigned mask, Word value, int source_lane, Site site);
void declare_shared(void* address, Word size, const char* name);
[[noreturn]] void trap(Site site);

void check_read(const void* address, Word size);
void check_write(void* address, Word size);
void check_atomic(void* address, Word size);

}  // namespace emulator
#pragma GCC visibility pop
