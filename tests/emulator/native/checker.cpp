// Checking mode. Kernels are compiled with -fsanitize=thread and linked to the hooks below, which
// see every access and report races, stray addresses and reads of unwritten memory.
//
// A clock ticks at each new block, barrier and __syncwarp(). Each memory cell remembers who
// touched it and when, which tells whether a barrier lies between that access and the present one.
#include <stdio.h>
#include <string.h>

#include <algorithm>
#include <memory>
#include <vector>

#include "runtime.h"

namespace emulator {
namespace {

struct Touch {
    unsigned time;  // 0 if there was none
    unsigned pc;
    int thread;
};

// Two unordered readers are enough: whoever writes next is unordered with one of them.
struct Cell {
    Touch write, reads[2], atomics[2];
};

constexpr Word PAGE_BYTES = 512;

// A page has a cell for every four bytes, until something narrower touches it.
struct Page {
    int cell_shift = 2;
    std::vector<Cell> cells = std::vector<Cell>(PAGE_BYTES / 4);
    unsigned sector_times[3][PAGE_BYTES / SECTOR_BYTES] = {};  // by `Access`

    void split_into_bytes() {
        std::vector<Cell> bytes(PAGE_BYTES);
        for (Word byte = 0; byte < PAGE_BYTES; ++byte) bytes[byte] = cells[byte / 4];
        cells.swap(bytes);
        cell_shift = 0;
    }
};

// One allocation or shared array. Several arguments may be views of the same one.
struct Region {
    const char* begin;
    unsigned char* written;
    bool shared;
    std::vector<std::unique_ptr<Page>> pages;
    std::vector<unsigned char> shared_written;
};

struct Window {
    const char *begin, *end, *name;
    Region* region;

    bool holds(const char* address, Word size) const {
        return address >= begin && address < end && size <= Word(end - address);
    }
};

struct BlockStart {
    unsigned time;
    Word block;
};

const char* const ACCESS_NAMES[] = {"read", "write", "atomic"};

std::vector<std::unique_ptr<Region>> regions;
std::vector<Window> windows;
std::vector<BlockStart> block_starts;
unsigned char window_hints[1024];  // by instruction: each nearly always uses one array
unsigned now, block_time, barrier_time;
unsigned warp_barrier_times[MAX_THREADS][WARP_SIZE];  // when a thread last met each lane

const char* name_of(Access access) { return ACCESS_NAMES[int(access)]; }
const char* space_of(const Window& window) { return window.region->shared ? "shared" : "global"; }

Region* region_at(const char* begin, Word size, bool shared) {
    for (auto& region : regions)
        if (region->begin == begin) return region.get();
    regions.emplace_back(new Region{begin, nullptr, shared});
    regions.back()->pages.resize(size / PAGE_BYTES + 1);
    return regions.back().get();
}

[[noreturn]] void report_stray(Access access, const char* address, Word size, unsigned pc) {
    const Window* nearest = nullptr;
    Word least = 1 << 20;
    for (const Window& window : windows) {
        Word distance = address < window.begin ? window.begin - address
                                               : std::max(address, window.end) - window.end;
        if (distance < least) least = distance, nearest = &window;
    }
    if (!nearest)
        fault("out of bounds %s of %llu bytes at <pc %u>: address %p is in no argument",
              name_of(access), size, pc, address);
    fault("out of bounds %s of %llu bytes at <pc %u>: offset %td of %s '%s', which has %td bytes",
          name_of(access), size, pc, address - nearest->begin, space_of(*nearest), nearest->name,
          nearest->end - nearest->begin);
}

const Window* find_window(const char* address, Word size, unsigned pc) {
    unsigned char& hint = window_hints[pc % sizeof window_hints];
    if (hint < windows.size() && windows[hint].holds(address, size)) return &windows[hint];
    for (const Window& window : windows) {
        if (!window.holds(address, size)) continue;
        hint = &window - windows.data();
        return &window;
    }
    return nullptr;
}

// Compares one access with what the cells under it remember, and adds it to them.
struct RaceCheck {
    Access access;
    const Window& window;
    const char* address;
    Touch touch;
    // Each block has its own shared memory, so what earlier blocks did there does not count.
    unsigned forgotten_before = window.region->shared ? block_time : 1;

    bool follows(const Touch& earlier) const {
        if (earlier.time < block_time) return earlier.time < forgotten_before;
        if (earlier.time < barrier_time || earlier.thread == touch.thread) return true;
        return same_warp(earlier, touch) &&
               earlier.time < warp_barrier_times[touch.thread][earlier.thread % WARP_SIZE];
    }

    static bool same_warp(const Touch& a, const Touch& b) {
        return (a.thread ^ b.thread) < WARP_SIZE;
    }

    [[noreturn]] void report(const Touch& earlier, Access earlier_access) const {
        auto start = block_starts.rbegin();
        while (start->time > earlier.time) ++start;
        fault("race on offset %td of %s '%s': %s at <pc %u> against %s by thread %d of block %llu "
              "at <pc %u>", address - window.begin, space_of(window), window.name, name_of(access),
              touch.pc, name_of(earlier_access), earlier.thread, start->block, earlier.pc);
    }

    void require_after(const Touch (&pair)[2], Access earlier_access) const {
        for (const Touch& earlier : pair)
            if (!follows(earlier)) report(earlier, earlier_access);
    }

    void remember(Touch (&pair)[2]) const {
        if (follows(pair[0])) pair[0] = touch;
        // A __syncwarp() could order two lanes of one warp at once, so prefer two warps.
        else if (follows(pair[1]) || !same_warp(pair[0], touch)) pair[1] = touch;
    }

    void visit(Cell& cell) const {
        if (!follows(cell.write)) report(cell.write, Access::write);
        if (access != Access::read) require_after(cell.reads, Access::read);
        if (access != Access::atomic) require_after(cell.atomics, Access::atomic);
        if (access == Access::write) cell.write = touch;
        else remember(access == Access::read ? cell.reads : cell.atomics);
    }

    void run(Word size) const {
        Word offset = address - window.region->begin, end = offset + size;
        bool whole_words = (offset | size) % 4 == 0;
        while (offset < end) {
            auto& page = window.region->pages[offset / PAGE_BYTES];
            if (!page) page.reset(new Page);
            if (page->cell_shift && !whole_words) page->split_into_bytes();
            visit(page->cells[offset % PAGE_BYTES >> page->cell_shift]);
            offset += 1 << page->cell_shift;
        }
    }
};

// A sector counts once for a block between two barriers: the cache serves the further accesses.
void count_moved(Access access, const Window& window, const char* address, Word size) {
    const Word offset = address - window.region->begin;
    for (Word at = offset - offset % SECTOR_BYTES; at < offset + size; at += SECTOR_BYTES) {
        Page& page = *window.region->pages[at / PAGE_BYTES];
        unsigned& time = page.sector_times[int(access)][at % PAGE_BYTES / SECTOR_BYTES];
        launch->views[&window - windows.data()].sectors[int(access)] += time != barrier_time;
        time = barrier_time;
    }
}

unsigned pc_in_module(const void* return_address) {
    return static_cast<const char*>(return_address) - 1 - launch->kernel->constants_begin;
}

void observe(Access access, const void* pointer, Word size, const void* return_address) {
    if (size == 0 || (is_stack(pointer) && access != Access::atomic)) return;
    const char* address = static_cast<const char*>(pointer);
    const unsigned pc = pc_in_module(return_address);
    const Window* window = find_window(address, size, pc);
    if (!window) {
        Window constants = {launch->kernel->constants_begin, launch->kernel->constants_end};
        if (access == Access::read && constants.holds(address, size)) return;
        report_stray(access, address, size, pc);
    }
    if (access == Access::atomic && Word(address) % size)
        fault("misaligned atomic at <pc %u> on %s '%s'", pc, space_of(*window), window->name);

    RaceCheck{access, *window, address, {now, pc, current_thread}}.run(size);

    unsigned char* written = window->region->written + (address - window->region->begin);
    for (Word byte = 0; byte < size; ++byte) {
        if (access == Access::write) written[byte] = 1;
        if (!written[byte])
            fault("%s of unwritten memory at <pc %u>: offset %td of %s '%s'", name_of(access), pc,
                  address + byte - window->begin, space_of(*window), window->name);
    }
    if (!window->region->shared) count_moved(access, *window, address, size);
    traffic::record(pc, access, window->region->shared, address, size);
}

}  // namespace

namespace checker {

void begin_launch() {
    for (const View* view = launch->views; view < launch->views + launch->view_count; ++view) {
        Word size = view->allocation_end - view->allocation_begin;
        Region* region = region_at(view->allocation_begin, size, false);
        region->written = view->written;
        windows.push_back({view->begin, view->end, view->name, region});
    }
    now = 0;
    memset(warp_barrier_times, 0, sizeof warp_barrier_times);
}

void end_launch() {
    traffic::settle();
    regions.clear();
    windows.clear();
    block_starts.clear();
}

void begin_block() {
    block_time = barrier_time = ++now;
    block_starts.push_back({now, current_block});
    windows.resize(launch->view_count);
    add_shared(dynamic_shared, launch->dynamic_shared_bytes, "dynamic shared memory");
}

void add_shared(const void* address, Word size, const char* name) {
    const char* begin = static_cast<const char*>(address);
    Region* region = region_at(begin, size, true);
    region->shared_written.assign(size, 0);
    region->written = region->shared_written.data();
    windows.push_back({begin, begin + size, name, region});
}

void pass_barrier() { barrier_time = ++now; }

void pass_warp_barrier(int warp, unsigned lanes) {
    // Each lane also learns what the others had learnt from earlier, narrower barriers.
    auto* times = warp_barrier_times + warp * WARP_SIZE;
    unsigned merged[WARP_SIZE] = {};
    ++now;
    for (int other = 0; other < WARP_SIZE; ++other) {
        if (lanes >> other & 1) merged[other] = now;
        else
            for (unsigned rest = lanes; rest; rest &= rest - 1)
                merged[other] = std::max(merged[other], times[lowest_bit(rest)][other]);
    }
    for (unsigned rest = lanes; rest; rest &= rest - 1)
        memcpy(times[lowest_bit(rest)], merged, sizeof merged);
}

}  // namespace checker

#define CALLER __builtin_return_address(0)

void check_read(const void* address, Word size) { observe(Access::read, address, size, CALLER); }
void check_write(void* address, Word size) { observe(Access::write, address, size, CALLER); }
void check_atomic(void* address, Word size) { observe(Access::atomic, address, size, CALLER); }

#pragma GCC visibility push(default)
extern "C" {

#define HOOKS(size)                                                                         \
    void __tsan_read##size(void* address) { observe(Access::read, address, size, CALLER); } \
    void __tsan_write##size(void* address) { observe(Access::write, address, size, CALLER); }
HOOKS(1)
HOOKS(2)
HOOKS(4)
HOOKS(8)
HOOKS(16)
void __tsan_read_range(void* address, size_t size) { observe(Access::read, address, size, CALLER); }
void __tsan_write_range(void* address, size_t size) {
    observe(Access::write, address, size, CALLER);
}
void __tsan_init() {}

// The hooks above know the size of an access but not its type, so -fsanitize=undefined supplies
// alignment. Its other checks here are of operations whose results differ between CPU and GPU.
void __ubsan_handle_type_mismatch_v1(void*, void* address) {
    fault("misaligned access at <pc %u>: address %p", pc_in_module(CALLER), address);
}
void __ubsan_handle_shift_out_of_bounds(void*, void*, void*) {
    fault("shift by a negative count, or by the type's width or more, at <pc %u>",
          pc_in_module(CALLER));
}
void __ubsan_handle_float_cast_overflow(void*, void*) {
    fault("cast of a float that the integer type cannot hold at <pc %u>", pc_in_module(CALLER));
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace emulator
