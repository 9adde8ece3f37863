// Runs a launch: one block at a time, one fiber per thread, in a seeded random order.
//
// A warp runs until all its lanes have reached __syncthreads() or returned, so it gets as far
// ahead of the others as CUDA allows. A thread that returns hands its stack to the next thread
// that has not started, so code without barriers never switches.
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "fibers.h"
#include "runtime.h"

namespace emulator {

Launch* launch;
int current_thread;
Word current_block;
bool threads_matter;
// Far larger than any card's, so that a stray index lands in memory that holds nothing else.
alignas(128) char dynamic_shared[1 << 20];

namespace {

constexpr size_t STACK_BYTES = 256 << 10;
constexpr size_t GUARD_BYTES = 64 << 10;
constexpr int MAX_SHARED_ARRAYS = 256;

struct Thread {
    Fiber fiber;
    uint3 index;
    // The collective that it waits in, or has just left.
    Collective kind;
    unsigned mask;
    int source_lane;
    Site site;
    Word value, result;
};

struct Warp {
    unsigned live, started, ready, in_collective;  // sets of lanes
};

struct Block {
    uint3 index;
    unsigned ready_warps;
    int live_threads;
    int at_barrier, votes, barrier_result;
    Site barrier_site;
    void* shared_arrays[MAX_SHARED_ARRAYS];
    int shared_array_count;
    Word static_shared_bytes;
};

Thread threads[MAX_THREADS];
Warp warps[MAX_THREADS / WARP_SIZE];
Block block;
int thread_count, warp_count;
Word block_count, blocks_left, block_stride;
Word random_state;

Fiber host, abandoned;
char* stacks;
int free_stacks[MAX_THREADS], free_stack_count;
thread_local bool in_kernel;

Word next_random() {
    random_state = random_state * 6364136223846793005ull + 1442695040888963407ull;
    return random_state >> 24;
}

int take_random_bit(unsigned& mask) {
    int turn = next_random() >> 35;
    int bit = (lowest_bit(mask >> turn | mask << (-turn & 31)) + turn) & 31;
    mask &= ~(1u << bit);
    return bit;
}

unsigned first_bits(int count) { return count >= 32 ? ~0u : (1u << count) - 1; }
Warp& current_warp() { return warps[unsigned(current_thread) / WARP_SIZE]; }
unsigned current_lane_bit() { return 1u << (current_thread & (WARP_SIZE - 1)); }
Thread& lane_thread(int lane) { return threads[(current_thread & -WARP_SIZE) + lane]; }

bool same_site(Site a, Site b) {
    return a.line == b.line && (a.file == b.file || !strcmp(a.file, b.file));
}

[[noreturn]] void leave_launch() {
    switch_fiber(&abandoned, &host);
    __builtin_unreachable();
}

void begin_block() {
    if (blocks_left-- == 0) leave_launch();
    current_block = (current_block + block_stride) % block_count;
    Word row = current_block / launch->grid.x;
    block.index = {unsigned(current_block % launch->grid.x), unsigned(row % launch->grid.y),
                   unsigned(row / launch->grid.y)};
    block.ready_warps = first_bits(warp_count);
    block.live_threads = thread_count;
    block.at_barrier = block.votes = block.shared_array_count = block.static_shared_bytes = 0;
    for (int warp = 0; warp < warp_count; ++warp) {
        unsigned lanes = first_bits(thread_count - warp * WARP_SIZE);
        warps[warp] = {lanes, 0, lanes, 0};
    }
    if (threads_matter) memset(dynamic_shared, POISON, launch->dynamic_shared_bytes);
    threads_matter = launch->check;
    if (launch->check) checker::begin_block();
}

void release_barrier() {
    block.barrier_result = block.votes;
    block.at_barrier = block.votes = 0;
    for (int warp = 0; warp < warp_count; ++warp) {
        warps[warp].ready = warps[warp].live;
        if (warps[warp].live) block.ready_warps |= 1u << warp;
    }
    if (launch->check) checker::pass_barrier();
}

// Completes the collective that `caller` waits in, if every live lane of its mask has joined.
void try_collective(Warp& warp, const Thread& caller) {
    unsigned lanes = caller.mask & warp.live, ballot = 0;
    if (lanes & ~warp.in_collective) return;
    for (unsigned rest = lanes; rest; rest &= rest - 1) {
        const Thread& other = lane_thread(lowest_bit(rest));
        if (other.mask != caller.mask) return;
        bool may_differ = caller.kind == Collective::sync;
        if (other.kind != caller.kind || !(may_differ || same_site(other.site, caller.site)))
            fault("divergent warp: lanes of mask 0x%08x wait both at %s:%d and at %s:%d",
                  caller.mask, caller.site.file, caller.site.line, other.site.file,
                  other.site.line);
        ballot |= unsigned(other.value & 1) << lowest_bit(rest);
    }
    for (unsigned rest = lanes; rest; rest &= rest - 1) {
        Thread& thread = lane_thread(lowest_bit(rest));
        if (caller.kind != Collective::shuffle) {
            thread.result = ballot;
        } else if (lanes >> thread.source_lane & 1) {
            thread.result = lane_thread(thread.source_lane).value;
        } else {
            fault("wrong mask at %s:%d: lane %d reads lane %d, which has returned or is not in "
                  "0x%08x", thread.site.file, thread.site.line, lowest_bit(rest),
                  thread.source_lane, thread.mask);
        }
    }
    warp.in_collective &= ~lanes;
    warp.ready |= lanes;
    if (!launch->check) return;
    if (lanes == warp.live) traffic::settle();
    if (caller.kind == Collective::sync) checker::pass_warp_barrier(&warp - warps, lanes);
}

// No lane can run. Lanes that returned may be all that a collective was waiting for.
void resolve_stalled(Warp& warp) {
    for (unsigned rest = warp.in_collective; rest; rest &= (rest - 1) & warp.in_collective)
        try_collective(warp, lane_thread(lowest_bit(rest)));
    if (warp.ready) return;
    current_thread = (current_thread & -WARP_SIZE) + lowest_bit(warp.in_collective);
    const Thread& stuck = threads[current_thread];
    fault("wrong mask at %s:%d: not every lane of 0x%08x makes this call with that mask",
          stuck.site.file, stuck.site.line, stuck.mask);
}

int choose_warp() {
    Warp& warp = current_warp();
    if (warp.in_collective) {
        resolve_stalled(warp);
        return &warp - warps;
    }
    if (launch->check) traffic::settle();
    if (!block.ready_warps) block.live_threads ? release_barrier() : begin_block();
    return take_random_bit(block.ready_warps);
}

// Moves `current_thread` on, and says whether that thread has yet to start.
inline bool choose_thread() {
    int warp = current_warp().ready ? current_thread / WARP_SIZE : choose_warp();
    current_thread = warp * WARP_SIZE + take_random_bit(warps[warp].ready);
    bool is_new = !(warps[warp].started & current_lane_bit());
    warps[warp].started |= current_lane_bit();
    return is_new;
}

void run_threads() {
    const int stack = free_stacks[--free_stack_count];
    do {
        launch->kernel->run(launch->arguments);
        current_warp().live &= ~current_lane_bit();
        --block.live_threads;
        // The first thread returned without asking who it is, so the others would do the same.
        if (!threads_matter) current_warp().ready = block.ready_warps = block.live_threads = 0;
    } while (choose_thread());
    free_stacks[free_stack_count++] = stack;
    switch_fiber(&abandoned, &threads[current_thread].fiber);
}

void prepare_current_thread() {
    int stack = free_stacks[free_stack_count - 1];
    // Stacks whose tops were a power of two apart would all compete for the same cache sets.
    size_t stagger = stack % 128 * 320;
    prepare_fiber(&threads[current_thread].fiber, stacks + stack * STACK_BYTES + GUARD_BYTES,
                  STACK_BYTES - GUARD_BYTES - stagger, run_threads);
}

inline void yield() {
    Thread& waiting = threads[current_thread];
    threads_matter = true;
    if (choose_thread()) prepare_current_thread();
    if (&waiting != &threads[current_thread])
        switch_fiber(&waiting.fiber, &threads[current_thread].fiber);
}

struct sigaction earlier_handlers[NSIG];

void on_signal(int number, siginfo_t* info, void*) {
    if (in_kernel && number == SIGFPE) fault("integer division by zero");
    if (in_kernel) fault("out of bounds or misaligned access at address %p", info->si_addr);
    // The instruction runs again, and faults into the handler that was there before.
    sigaction(number, &earlier_handlers[number], nullptr);
}

void catch_signal(int number) {
    struct sigaction action = {}, earlier;
    action.sa_sigaction = on_signal;
    action.sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK;
    sigaction(number, &action, &earlier);
    if (earlier.sa_sigaction != on_signal) earlier_handlers[number] = earlier;
}

void set_up_once() {
    if (stacks) return;
    stacks = static_cast<char*>(mmap(nullptr, MAX_THREADS * STACK_BYTES, PROT_READ | PROT_WRITE,
                                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
    for (int stack = 0; stack < MAX_THREADS; ++stack)
        mprotect(stacks + stack * STACK_BYTES, GUARD_BYTES, PROT_NONE);
    catch_signal(SIGSEGV);
    catch_signal(SIGBUS);
    catch_signal(SIGFPE);
}

Word common_divisor(Word a, Word b) { return b ? common_divisor(b, a % b) : a; }

void begin_launch() {
    thread_count = 0;
    for (unsigned z = 0; z < launch->block.z; ++z)
        for (unsigned y = 0; y < launch->block.y; ++y)
            for (unsigned x = 0; x < launch->block.x; ++x) threads[thread_count++].index = {x, y, z};
    warp_count = (thread_count + WARP_SIZE - 1) / WARP_SIZE;
    for (free_stack_count = 0; free_stack_count < thread_count; ++free_stack_count)
        free_stacks[free_stack_count] = thread_count - 1 - free_stack_count;

    // Steps of a size coprime to the number of blocks visit each once, with no table.
    random_state = launch->seed;
    blocks_left = block_count = Word(launch->grid.x) * launch->grid.y * launch->grid.z;
    current_block = next_random() % block_count;
    do block_stride = next_random() % block_count;
    while (common_divisor(block_count, block_stride) != 1);

    threads_matter = true;
    begin_block();
    current_thread = take_random_bit(block.ready_warps) * WARP_SIZE;
    choose_thread();
    prepare_current_thread();
}

}  // namespace

uint3 thread_index() {
    threads_matter = true;
    return threads[current_thread].index;
}
uint3 block_index() { return block.index; }
uint3 block_shape() { return launch->block; }
uint3 grid_shape() { return launch->grid; }
int lane_index() { return current_thread & (WARP_SIZE - 1); }

bool is_stack(const void* address) {
    return Word(address) - Word(stacks) < MAX_THREADS * STACK_BYTES;
}

void fault(const char* format, ...) {
    int used = snprintf(launch->fault, sizeof launch->fault, "thread %d of block %llu: ",
                        current_thread, current_block);
    va_list values;
    va_start(values, format);
    vsnprintf(launch->fault + used, sizeof launch->fault - used, format, values);
    va_end(values);
    leave_launch();
}

void trap(Site site) { fault("__trap() at %s:%d", site.file, site.line); }

int barrier(bool predicate, Site site) {
    if (block.at_barrier++ == 0) block.barrier_site = site;
    if (!same_site(site, block.barrier_site))
        fault("divergent barrier: it waits at %s:%d, and other threads at %s:%d", site.file,
              site.line, block.barrier_site.file, block.barrier_site.line);
    block.votes += predicate;
    yield();
    return block.barrier_result;
}

Word collective(Collective kind, unsigned mask, Word value, int source_lane, Site site) {
    if (!(mask & current_lane_bit()))
        fault("wrong mask at %s:%d: 0x%08x leaves out the calling lane", site.file, site.line, mask);
    Thread& thread = threads[current_thread];
    thread.kind = kind;
    thread.mask = mask;
    thread.value = value;
    thread.source_lane = source_lane;
    thread.site = site;
    current_warp().in_collective |= current_lane_bit();
    try_collective(current_warp(), thread);
    yield();
    return thread.result;
}

void declare_shared(void* address, Word size, const char* name) {
    for (int known = 0; known < block.shared_array_count; ++known)
        if (block.shared_arrays[known] == address) return;
    if (block.shared_array_count == MAX_SHARED_ARRAYS) fault("too many __shared__ variables");
    block.shared_arrays[block.shared_array_count++] = address;
    block.static_shared_bytes += size;
    if (block.static_shared_bytes > launch->static_shared_limit)
        fault("'%s' brings static shared memory to %llu bytes, and the launch leaves room for %llu",
              name, block.static_shared_bytes, launch->static_shared_limit);
    memset(address, POISON, size);
    if (launch->check) checker::add_shared(address, size, name);
}

// Leaves `fault` empty if all went well.
extern "C" __attribute__((visibility("default"))) void run_launch(Launch* request) {
    set_up_once();
    launch = request;
    if (launch->check) checker::begin_launch();
    begin_launch();
    in_kernel = true;
    switch_fiber(&host, &threads[current_thread].fiber);
    in_kernel = false;
    if (launch->check) checker::end_launch();
}

}  // namespace emulator
