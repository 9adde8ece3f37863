// GOSS: keeps the rows with the largest sum of |gradient * hessian| and draws some of the rest.
// Without priorities, `draw_sample` alone gives a plain random sample.
//
// Shapes:  the derivatives as in gradients.cu; priorities [row_count]; digit_counts
//          [DIGIT_VALUES]; sample_rows, amplified [row_count], filled from the front;
//          row_numbers [row_count], or null unless the rows are some of a cluster's.
// Threads: one per row, except pick_digit, which is one block.
// Order:   the threshold comes from integer counts and the draw from a hash of the row. The
//          sample's order does vary, but later kernels only sum integers over it.

#include "arithmetic.cuh"
#include "threads.cuh"
#include "links.cuh"
#include "derivatives.cuh"

constexpr u64 LOW_WORD = 0xffffffffULL;
constexpr int DIGIT_VALUES = 1 << DIGIT_BITS;

__device__ __forceinline__ i64 number_of(const int* row_numbers, i64 row) {
  return row_numbers ? row_numbers[row] : row;
}

// A priority is the top 32 bits of the row's score, followed by 32 random bits to break ties.
extern "C" __global__ void __launch_bounds__(ROW_THREADS, 3)
rank_rows(const double2* __restrict__ derivatives, int loss, double loss_parameter,
          const double* __restrict__ scores, const double* __restrict__ targets,
          const double* __restrict__ weights, const double2* __restrict__ normalisers,
          int row_count, int output_count, u64 random_key, int top_count,
          const int* __restrict__ row_numbers, u64* __restrict__ priorities, Sample* sample) {
  const DerivativeSource source = {derivatives, loss, loss_parameter, scores, targets, weights,
                                   normalisers, row_count, output_count};
  if (thread_in_grid() == 0) *sample = {0, 0, top_count, 0};
  for (i64 row = thread_in_grid(); row < row_count; row += threads_in_grid()) {
    double score = 0.0;
    for (int k = 0; k < output_count; ++k) {
      const double2 pair = source.finish(k, source.load(k, row));
      score += fabs(pair.x * pair.y);
    }
    priorities[row] = ((u64)__double_as_longlong(score) & ~LOW_WORD) |
                      hash_counter(random_key, number_of(row_numbers, row)) >> 32;
  }
}

// Radix selection, first half: counts the next digit among the rows that match the threshold
// in its known bits.
extern "C" __global__ void __launch_bounds__(ROW_THREADS)
count_digits(const u64* __restrict__ priorities, int row_count, const Sample* sample,
             u64 known_bits, int shift, int* digit_counts) {
  __shared__ int counts[DIGIT_VALUES];
  if (sample->settled) return;
  const u64 threshold = sample->threshold;
  for (int digit = threadIdx.x; digit < DIGIT_VALUES; digit += blockDim.x) counts[digit] = 0;
  __syncthreads();
  for (i64 row = thread_in_grid(); row < row_count; row += threads_in_grid()) {
    const u64 priority = priorities[row];
    if ((priority & known_bits) == threshold) {
      atomicAdd(&counts[(priority & ~known_bits) >> shift], 1);
    }
  }
  __syncthreads();
  for (int digit = threadIdx.x; digit < DIGIT_VALUES; digit += blockDim.x) {
    if (counts[digit]) atomicAdd(&digit_counts[digit], counts[digit]);
  }
}

// Second half: fixes that digit of the threshold, and zeroes the counts for the next one.
extern "C" __global__ void __launch_bounds__(ROW_THREADS)
pick_digit(int* digit_counts, int shift, Sample* sample) {
  constexpr int PER_THREAD = DIGIT_VALUES / ROW_THREADS;
  const Sample before = *sample;
  if (before.settled) return;
  const int highest = DIGIT_VALUES - 1 - threadIdx.x * PER_THREAD;
  int own = 0;
  for (int i = 0; i < PER_THREAD; ++i) own += digit_counts[highest - i];
  int wanted = before.wanted - (int)block_sum(own).before;
  for (int digit = highest; digit > highest - PER_THREAD; --digit) {
    const int count = digit_counts[digit];
    digit_counts[digit] = 0;
    if (wanted > 0 && wanted <= count) {
      *sample = {before.threshold | (u64)digit << shift, 0, wanted, wanted == count};
    }
    wanted -= count;
  }
}

// Compacts the sample. A row below the threshold is drawn if 32 random bits are under draw_limit.
// A plain sample counts all its rows as kept, so none is amplified, and always has `sure_row`.
extern "C" __global__ void __launch_bounds__(ROW_THREADS, 4)
draw_sample(const u64* __restrict__ priorities, int row_count, u64 random_key, u64 draw_limit,
            int sure_row, const int* __restrict__ row_numbers, Sample* sample,
            int* __restrict__ sample_rows, u8* __restrict__ amplified) {
  const u64 threshold = sample->threshold;
  const auto is_drawn = [&](i64 row) {
    return (hash_counter(random_key, number_of(row_numbers, row)) & LOW_WORD) < draw_limit;
  };
  for (i64 chunk = blockIdx.x; chunk * CHUNK_ROWS < row_count; chunk += gridDim.x) {
    const i64 first =
        chunk * CHUNK_ROWS + warp_index() * WARP_SIZE * ROWS_PER_THREAD + lane_index();
    u32 kept_steps = 0, taken[ROWS_PER_THREAD];
    u64 amount = 0;
#pragma unroll
    for (int step = 0; step < ROWS_PER_THREAD; ++step) {
      const i64 row = first + step * WARP_SIZE;
      const bool kept = row < row_count &&
                        (priorities ? priorities[row] >= threshold
                                    : number_of(row_numbers, row) == sure_row || is_drawn(row));
      kept_steps |= (u32)kept << step;
    }
#pragma unroll
    for (int step = 0; step < ROWS_PER_THREAD; ++step) {
      const i64 row = first + step * WARP_SIZE;
      const bool kept = kept_steps >> step & 1;
      const bool drawn = priorities && row < row_count && is_drawn(row);
      taken[step] = __ballot_sync(WHOLE_WARP, kept || drawn);
      amount += make_tally(__popc(taken[step]), __popc(__ballot_sync(WHOLE_WARP, kept)));
    }
    int next = tally_low(claim_for_warp(&sample->tally, amount));
#pragma unroll
    for (int step = 0; step < ROWS_PER_THREAD; ++step) {
      if (taken[step] >> lane_index() & 1) {
        const int position = next + lanes_before(taken[step]);
        sample_rows[position] = (int)(first + step * WARP_SIZE);
        amplified[position] = !(kept_steps >> step & 1);
      }
      next += __popc(taken[step]);
    }
  }
}
