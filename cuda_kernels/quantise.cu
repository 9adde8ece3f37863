// Turns the sample's gradients and hessians into fixed point, at a width chosen for each tree.
//
// Shapes:  derivatives [output][row_count]; exponent_counts [tree][2][EXPONENT_VALUES];
//          scales, totals [tree]; limbs [tree][MAX_LIMBS][row_count] as (gradient, hessian).
//          Tree t of a batch fits output first_output + t.
// Threads: one per sampled row and tree, except choose_scales, which has one block per tree.
// Order:   the width depends on integer counts alone, and the totals are integer sums.

#include "arithmetic.cuh"
#include "threads.cuh"

// Calls visit(row, gradient, hessian) for this thread's share of the sample. Drawn rows are
// amplified to stand for all the rows that were not kept.
template <class Visit>
__device__ __forceinline__ void visit_sample(const double2* derivatives, int row_count,
                                             const Sample* sample, const int* sample_rows,
                                             const u8* amplified, Visit visit) {
  const int size = tally_low(sample->tally), kept = tally_high(sample->tally);
  const double amplification = (double)(row_count - kept) / (double)max(size - kept, 1);
  for (i64 position = thread_in_grid(); position < size; position += threads_in_grid()) {
    const int row = sample_rows[position];
    const double2 pair = derivatives[row];
    const double factor = size > kept && amplified[position] ? amplification : 1.0;
    visit(row, pair.x * factor, pair.y * factor);
  }
}

extern "C" __global__ void __launch_bounds__(ROW_THREADS)
count_exponents(const double2* __restrict__ derivatives, int row_count, int first_output,
                int output_count, const Sample* __restrict__ sample,
                const int* __restrict__ sample_rows, const u8* __restrict__ amplified,
                int* exponent_counts) {
  __shared__ int counts[2 * EXPONENT_VALUES];
  const i64 tree = blockIdx.y;
  if (first_output + tree >= output_count) return;
  for (int i = threadIdx.x; i < 2 * EXPONENT_VALUES; i += blockDim.x) counts[i] = 0;
  __syncthreads();
  visit_sample(derivatives + (first_output + tree) * row_count, row_count, sample, sample_rows,
               amplified, [&](int, double gradient, double hessian) {
                 atomicAdd(&counts[biased_exponent(gradient)], 1);
                 atomicAdd(&counts[EXPONENT_VALUES + biased_exponent(hessian)], 1);
               });
  __syncthreads();
  for (int i = threadIdx.x; i < 2 * EXPONENT_VALUES; i += blockDim.x) {
    const bool counts_zeros = i % EXPONENT_VALUES == 0;
    if (counts[i] && !counts_zeros) {
      atomicAdd(&exponent_counts[tree * 2 * EXPONENT_VALUES + i], counts[i]);
    }
  }
}

struct Width {
  int bits, unit_exponent;
};

// The limb rule, by a whole block. It zeroes the counts for the next tree.
__device__ __forceinline__ Width choose_width(int* counts, int max_bits, int bounded) {
  constexpr int PER_THREAD = EXPONENT_VALUES / ROW_THREADS;
  __shared__ int percentile;
  __shared__ int quartile;
  __shared__ int top;
  const int first = threadIdx.x * PER_THREAD;
  i64 own = 0;
  for (int i = 0; i < PER_THREAD; ++i) own += counts[first + i];
  const BlockSum rows = block_sum(own);
  if (rows.total == 0) return {LIMB_BITS, 0};

  i64 below = rows.before;
  for (int exponent = first; exponent < first + PER_THREAD; ++exponent) {
    const i64 through = below + counts[exponent];
    if (100 * below < rows.total && 100 * through >= rows.total) percentile = exponent;
    if (4 * below < rows.total && 4 * through >= rows.total) quartile = exponent;
    if (below < rows.total && through == rows.total) top = exponent;
    below = through;
  }
  __syncthreads();

  i64 own_mass = 0;
  for (int exponent = first; exponent < first + PER_THREAD; ++exponent) {
    const int shift = MASS_BITS - (top - exponent);
    if (exponent <= top && shift >= 0) own_mass += (i64)counts[exponent] << shift;
    counts[exponent] = 0;
  }
  const i64 mean = block_sum(own_mass).total / rows.total;
  const int wanted = bounded ? MASS_BITS + 1 - (64 - __clzll(mean)) + MEAN_KEEPS_BITS
                             : max(top - quartile + QUARTILE_KEEPS_BITS,
                                   top - percentile + PERCENTILE_KEEPS_BITS);
  const int bits = min(divide_up(wanted, LIMB_BITS) * LIMB_BITS, max_bits);
  return {bits, max(top - EXPONENT_BIAS + 1 - bits, MIN_UNIT_EXPONENT)};
}

// Also restates the regularisers in the tree's units, so that split search never leaves them.
extern "C" __global__ void __launch_bounds__(ROW_THREADS)
choose_scales(int* exponent_counts, int first_output, int output_count, int max_bits,
              int bounded_derivatives, int unit_hessians, const Sample* sample, double reg_alpha,
              double reg_lambda, double min_child_weight, double min_split_gain, double max_step,
              Scales* scales, Sums* totals) {
  const i64 tree = blockIdx.x;
  if (first_output + tree >= output_count) return;
  int* counts = exponent_counts + tree * 2 * EXPONENT_VALUES;
  const Width gradient = choose_width(counts, max_bits, bounded_derivatives);
  Width hessian = choose_width(counts + EXPONENT_VALUES, max_bits, bounded_derivatives);
  if (threadIdx.x != 0) return;

  // With every hessian exactly 1, the row count is their sum and they need no limb.
  if (unit_hessians && tally_low(sample->tally) == tally_high(sample->tally)) hessian = {0, 0};
  Scales chosen;
  chosen.gradient_unit = power_of_two(gradient.unit_exponent);
  chosen.hessian_unit = power_of_two(hessian.unit_exponent);
  chosen.gradient_bits = gradient.bits;
  chosen.hessian_bits = hessian.bits;
  const double steps_per_one = chosen.hessian_unit / chosen.gradient_unit;
  chosen.reg_alpha = reg_alpha / chosen.gradient_unit;
  chosen.reg_lambda = reg_lambda / chosen.hessian_unit;
  chosen.min_child_weight = min_child_weight / chosen.hessian_unit;
  chosen.min_split_gain = min_split_gain / chosen.gradient_unit * steps_per_one;
  chosen.max_step = max_step * steps_per_one;
  chosen.subset_smoothing = SUBSET_SMOOTHING / chosen.hessian_unit;
  scales[tree] = chosen;
  totals[tree] = {0, 0, tally_low(sample->tally)};
}

__device__ __forceinline__ i64 to_units(double magnitude, double units_per_one, int bits) {
  return min(__double2ll_rn(magnitude * units_per_one), (1LL << bits) - 1);
}

extern "C" __global__ void __launch_bounds__(ROW_THREADS, 4)
quantise_rows(const double2* __restrict__ derivatives, int row_count, int first_output,
              int output_count, const Sample* __restrict__ sample,
              const int* __restrict__ sample_rows, const u8* __restrict__ amplified,
              const Scales* __restrict__ scales, int2* __restrict__ limbs, Sums* totals) {
  const i64 tree = blockIdx.y;
  if (first_output + tree >= output_count) return;
  const int gradient_bits = scales[tree].gradient_bits, hessian_bits = scales[tree].hessian_bits;
  const double gradient_scale = 1.0 / scales[tree].gradient_unit;
  const double hessian_scale = 1.0 / scales[tree].hessian_unit;
  const int limb_count = divide_up(max(gradient_bits, hessian_bits), LIMB_BITS);
  limbs += tree * MAX_LIMBS * row_count;

  i64 gradient_sum = 0, hessian_sum = 0;
  visit_sample(derivatives + (first_output + tree) * row_count, row_count, sample, sample_rows,
               amplified, [&](int row, double gradient, double hessian) {
                 const int sign = gradient < 0.0 ? -1 : 1;
                 const i64 magnitude = to_units(fabs(gradient), gradient_scale, gradient_bits);
                 // At least one unit, so that no leaf divides by zero.
                 const i64 weight = max(to_units(hessian, hessian_scale, hessian_bits), 1LL);
                 gradient_sum += sign * magnitude;
                 hessian_sum += weight;
                 for (int limb = 0; limb < limb_count; ++limb) {
                   const int shift = limb * LIMB_BITS, mask = (1 << LIMB_BITS) - 1;
                   limbs[(i64)limb * row_count + row] = make_int2(
                       sign * (int)(magnitude >> shift & mask), (int)(weight >> shift & mask));
                 }
               });
  gradient_sum = block_sum(gradient_sum).total;
  hessian_sum = block_sum(hessian_sum).total;
  if (threadIdx.x == 0) {
    add_atomically(&totals[tree].gradient, gradient_sum);
    add_atomically(&totals[tree].hessian, hessian_sum);
  }
}
