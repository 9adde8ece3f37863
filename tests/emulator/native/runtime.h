// What the scheduler, the checker and the traffic counter share.
// Python holds a lock around every launch, so their state is global.
#pragma once
#include "interface.h"

namespace emulator {

constexpr int WARP_SIZE = 32;
constexpr int MAX_THREADS = 1024;
constexpr Word SECTOR_BYTES = 32;
constexpr int POISON = 0x7b;  // as in memory.py

// An array argument. Mirrored by `ViewRecord` in records.py.
struct View {
    const char *begin, *end;
    const char *allocation_begin, *allocation_end;
    unsigned char* written;  // a flag for each byte of the allocation
    const char* name;
    Word sectors[3];  // by `Access`; mirrored by `Sectors` in counters.py
};

// Mirrored by `KernelCounts` in counters.py.
struct Counts {
    Word global_sectors_read, global_sectors_written, global_atomics;
    Word shared_atomic_instructions, shared_atomic_conflicts, shared_plain_conflicts;
};

// Mirrored by `LaunchRecord` in records.py.
struct Launch {
    const Kernel* kernel;
    const Word* arguments;
    uint3 grid, block;
    Word dynamic_shared_bytes, static_shared_limit, seed;
    bool check;
    View* views;
    Word view_count;
    Counts counts;
    char fault[1024];
};

enum class Access { read, write, atomic };

inline int lowest_bit(unsigned mask) { return __builtin_ctz(mask); }

// scheduler.cpp
extern Launch* launch;
extern int current_thread;
extern Word current_block;
bool is_stack(const void* address);
// Ends the launch. Python turns "<pc N>" in the message into a file and a line.
[[noreturn]] __attribute__((format(printf, 1, 2))) void fault(const char* format, ...);

namespace checker {
void begin_launch();
void end_launch();
void begin_block();
void add_shared(const void* address, Word size, const char* name);
void pass_barrier();
void pass_warp_barrier(int warp, unsigned lanes);
}  // namespace checker

namespace traffic {
void record(unsigned pc, Access access, bool shared, const void* address, Word size);
void settle();  // the running warp has converged or stopped: count what it has done
}  // namespace traffic

}  // namespace emulator
