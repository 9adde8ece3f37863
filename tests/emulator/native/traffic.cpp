// Counts sectors and bank conflicts in checking mode.
//
// Lanes run one after another, so warp instructions are rebuilt afterwards: the n-th time that
// each lane reaches a place in the code, since the warp last converged, is one instruction.
#include <algorithm>
#include <vector>

#include "runtime.h"

namespace emulator::traffic {
namespace {

constexpr Word BANK_BYTES = 4;
constexpr int BANKS = 32;

struct Instruction {
    unsigned lanes;
    Word addresses[WARP_SIZE];
};

struct Place {
    unsigned pc;
    Access access;
    bool shared;
    Word size;
    unsigned visits[WARP_SIZE];
    std::vector<Instruction> instructions;
};

std::vector<Place> places;
unsigned short place_hints[1024];

Place& find_place(unsigned pc, Access access, bool shared, Word size) {
    auto matches = [=](const Place& place) {
        return place.pc == pc && place.shared == shared && place.size == size;
    };
    unsigned short& hint = place_hints[pc % 1024];
    if (hint < places.size() && matches(places[hint])) return places[hint];
    size_t found = std::find_if(places.begin(), places.end(), matches) - places.begin();
    if (found == places.size()) places.push_back({pc, access, shared, size});
    hint = found;
    return places[found];
}

Word count_sectors(const Instruction& instruction, Word size) {
    Word starts[WARP_SIZE], *end = starts;
    for (unsigned rest = instruction.lanes; rest; rest &= rest - 1)
        *end++ = instruction.addresses[lowest_bit(rest)];
    std::sort(starts, end);
    Word sectors = 0, first_uncounted = 0;
    for (const Word* start = starts; start < end; ++start) {
        Word after = (*start + size - 1) / SECTOR_BYTES + 1;
        sectors += after - std::max(*start / SECTOR_BYTES, first_uncounted);
        first_uncounted = after;
    }
    return sectors;
}

// The passes beyond the first that the busiest bank needs. Plain accesses to one word share a pass.
int extra_passes(const Instruction& instruction, unsigned lanes, bool atomic) {
    Word words[BANKS][WARP_SIZE];
    int depths[BANKS] = {}, deepest = 1;
    for (; lanes; lanes &= lanes - 1) {
        Word word = instruction.addresses[lowest_bit(lanes)] / BANK_BYTES;
        Word* queue = words[word % BANKS];
        int& depth = depths[word % BANKS];
        if (atomic || std::find(queue, queue + depth, word) == queue + depth) queue[depth++] = word;
        deepest = std::max(deepest, depth);
    }
    return deepest - 1;
}

// Hardware serves 8-byte accesses by half warps and 16-byte ones by quarters; a record that is
// wider still, or of an odd size, takes several instructions.
Word count_conflicts(const Instruction& instruction, Word size, bool atomic) {
    Word width = std::min<Word>(size & -size, 16);
    int group = WARP_SIZE * BANK_BYTES / std::max(width, BANK_BYTES);
    Word conflicts = 0;
    for (int first = 0; first < WARP_SIZE; first += group) {
        unsigned lanes = ((1ull << group) - 1) << first;
        conflicts += extra_passes(instruction, instruction.lanes & lanes, atomic);
    }
    return conflicts * (size / width);
}

void count(const Place& place, const Instruction& instruction) {
    Counts& counts = launch->counts;
    if (place.shared && place.access == Access::atomic) {
        ++counts.shared_atomic_instructions;
        counts.shared_atomic_conflicts += count_conflicts(instruction, place.size, true);
    } else if (place.shared) {
        counts.shared_plain_conflicts += count_conflicts(instruction, place.size, false);
    } else if (place.access == Access::atomic) {
        counts.global_atomics += __builtin_popcount(instruction.lanes);
    } else if (place.access == Access::read) {
        counts.global_sectors_read += count_sectors(instruction, place.size);
    } else {
        counts.global_sectors_written += count_sectors(instruction, place.size);
    }
}

}  // namespace

void record(unsigned pc, Access access, bool shared, const void* address, Word size) {
    Place& place = find_place(pc, access, shared, size);
    int lane = current_thread % WARP_SIZE;
    unsigned visit = place.visits[lane]++;
    if (visit == place.instructions.size()) place.instructions.emplace_back();
    place.instructions[visit].lanes |= 1u << lane;
    place.instructions[visit].addresses[lane] = Word(address);
}

void settle() {
    for (const Place& place : places)
        for (const Instruction& instruction : place.instructions) count(place, instruction);
    places.clear();
}

}  // namespace emulator::traffic
