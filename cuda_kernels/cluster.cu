// What a round adds on a cluster. Every worker plans the same tree from the sums of all, but holds
// only some of each node's rows, and learns how many from its partition.
//
// Shapes:  parcel [build][tree][sent_words][*sent_count], the built histograms as they are summed
//          across workers; sent_cells [*sent_count]; the rest as in plan.cu and histogram.cu.
// Threads: place_rows has one block per tree, with a thread for each child. The others have a
//          thread for each sent cell of a build.
// Order:   the builds are in the same order on every worker, though their slots differ. Cells are
//          packed by the rows of all workers, so no field overflows when their words are added.

#include "arithmetic.cuh"
#include "threads.cuh"
#include "cells.cuh"

// Gives the round's new children and their builds the rows that this worker has of them.
extern "C" __global__ void __launch_bounds__(PLAN_THREADS)
place_rows(Progress* progress, const Split* __restrict__ splits,
           const u64* __restrict__ split_tallies, const Sibling* __restrict__ siblings,
           int batch_size, Node* children, Build* builds) {
  const i64 tree = blockIdx.x, first_child = tree * 2 * batch_size;
  if (progress[tree].split_count == 0) return;
  const i64 child = first_child + threadIdx.x;
  const bool is_new = threadIdx.x < progress[tree].child_count && children[child].held == NONE;
  const int place = (int)block_sum(is_new).before;
  int begin = 0, held = 0;
  if (is_new) {
    const i64 split = tree * batch_size + place / 2;
    const u64 tally = split_tallies[split];
    children[child].begin = begin = splits[split].begin + place % 2 * tally_low(tally);
    children[child].held = held = place % 2 ? tally_high(tally) : tally_low(tally);
  }
  const bool is_built = is_new && siblings[child].slot < 0;
  const i64 index = block_sum(is_built).before;
  const BlockSum offsets = block_sum(is_built ? (i64)held + BUILD_OVERHEAD : 0);
  if (threadIdx.x == 0) progress[tree].build_length = offsets.total;
  if (!is_built) return;
  Build& build = builds[first_child + index];
  build.offset = offsets.before;
  build.begin = begin;
  build.count = held;
}

// Moves the words in use to the parcel, or back. Its other words hold leftovers that nobody reads.
extern "C" __global__ void __launch_bounds__(ROW_THREADS)
move_parcel(const Progress* __restrict__ progress, const Build* __restrict__ builds,
            const Scales* __restrict__ scales, int tree_count, int batch_size, int slot_count,
            int cell_words, int cell_count, const int* __restrict__ sent_cells,
            const int* __restrict__ sent_count, int sent_words, int is_back,
            i64* __restrict__ histograms, i64* __restrict__ parcel) {
  const i64 tree = blockIdx.y, width = *sent_count;
  const i64 item_count = progress[tree].build_count * width;
  for (i64 item = thread_in_grid(); item < item_count; item += threads_in_grid()) {
    const i64 index = item / width, place = item % width;
    const Build& build = builds[tree * 2 * batch_size + index];
    const int words = packing_of(scales[tree], (int)build.node_rows).words;
    i64* cell =
        histograms + (tree * slot_count + build.slot) * cell_words * cell_count + sent_cells[place];
    i64* sent = parcel + (index * tree_count + tree) * sent_words * width + place;
    for (i64 word = 0; word < words; ++word) {
      if (is_back) {
        cell[word * cell_count] = sent[word * width];
      } else {
        sent[word * width] = cell[word * cell_count];
      }
    }
  }
}
