// Each row's weighted loss, and a sum that no order of the rows can change.
//
// Shapes:  scores [output][row_count]; targets, weights, losses [row_count]; total [1 + SUM_LIMBS],
//          which is the largest value's biased exponent and then the sums of the limbs.
// Threads: one per row.
// Order:   values are cut into integer limbs below the largest, and only those are summed.

#include "arithmetic.cuh"
#include "threads.cuh"
#include "links.cuh"

__device__ __forceinline__ double tweedie_deviance(double power, double score, double target) {
  const TweedieTerms terms = tweedie_terms(power, score, target);
  const double log_target = portable_log(target);
  if (power == 1.0) return 2.0 * ((target * (log_target - score) - target) + terms.expected);
  if (power == 2.0) return 2.0 * (((score - log_target) + terms.observed) - 1.0);
  const double best = target > 0.0 ? tame_exp((2.0 - power) * log_target) : 0.0;
  return 2.0 * ((best - terms.observed) / (1.0 - power) + (terms.expected - best) / (2.0 - power));
}

__device__ __forceinline__ double single_loss(int loss, double parameter, int link, double score,
                                              double target) {
  const double sign = 1.0 - 2.0 * target;
  if (loss == LOSS_TWEEDIE) return tweedie_deviance(parameter, score, target);
  if (loss == LOSS_ERROR_RATE) return (score > 0.0) != (target > 0.0);
  const double log_odds = link == LINK_HALF_LOGIT ? score + score : score;
  if (loss == LOSS_EXPONENTIAL) return tame_exp(sign * log_odds * 0.5);
  if (loss == LOSS_LOGISTIC) {
    return fmax(sign * log_odds, 0.0) + portable_log(1.0 + portable_exp(-fabs(log_odds)));
  }
  const double error = (link == LINK_LOG ? portable_exp(score) : score) - target;
  const double size = fabs(error);
  if (loss == LOSS_ABSOLUTE_ERROR) return size;
  if (loss == LOSS_QUANTILE) return size * (error > 0.0 ? 1.0 - parameter : parameter);
  if (loss == LOSS_HUBER) return fmin(size, parameter) * (size - 0.5 * fmin(size, parameter));
  return error * error;
}

__device__ __forceinline__ double class_loss(int loss, const double* scores, i64 stride,
                                             int class_count, int label) {
  int best = 0;
  for (int k = 1; k < class_count; ++k) {
    if (scores[k * stride] > scores[best * stride]) best = k;
  }
  if (loss == LOSS_ERROR_RATE) return best != label;
  const double largest = scores[best * stride];
  double sum = 0.0;
  for (int k = 0; k < class_count; ++k) sum += portable_exp(scores[k * stride] - largest);
  return portable_log(sum) + (largest - scores[label * stride]);
}

extern "C" __global__ void __launch_bounds__(ROW_THREADS, 3)
row_losses(int loss, double loss_parameter, int link, const double* __restrict__ scores,
           const double* __restrict__ targets, const double* __restrict__ weights, int row_count,
           int output_count, double* __restrict__ losses) {
  for (i64 row = thread_in_grid(); row < row_count; row += threads_in_grid()) {
    const double target = targets[row];
    const double own = output_count == 1
                           ? single_loss(loss, loss_parameter, link, scores[row], target)
                           : class_loss(loss, scores + row, row_count, output_count, (int)target);
    losses[row] = weights ? own * weights[row] : own;
  }
}

extern "C" __global__ void __launch_bounds__(ROW_THREADS)
find_exponent(const double* __restrict__ values, i64 length, i64* total) {
  __shared__ int largest;
  if (threadIdx.x == 0) largest = 0;
  __syncthreads();
  int own = 0;
  for (i64 i = thread_in_grid(); i < length; i += threads_in_grid()) {
    own = max(own, biased_exponent(values[i]));
  }
  atomicMax(&largest, own);
  __syncthreads();
  if (threadIdx.x == 0) atomicMax((u64*)total, (u64)largest);
}

extern "C" __global__ void __launch_bounds__(ROW_THREADS, 4)
sum_limbs(const double* __restrict__ values, i64 length, i64* total) {
  if (total[0] > MAX_SUM_EXPONENT) return;
  const double scale = power_of_two(EXPONENT_BIAS - 1 - (int)total[0]);
  i64 sums[SUM_LIMBS] = {};
  for (i64 i = thread_in_grid(); i < length; i += threads_in_grid()) {
    double rest = values[i] * scale;
#pragma unroll
    for (int limb = 0; limb < SUM_LIMBS; ++limb) {
      rest *= (double)(1 << SUM_LIMB_BITS);
      sums[limb] += __double2ll_rn(rest);
      rest -= rint(rest);
    }
  }
#pragma unroll
  for (int limb = 0; limb < SUM_LIMBS; ++limb) {
    const i64 sum = block_sum(sums[limb]).total;
    if (threadIdx.x == 0) add_atomically(total + 1 + limb, sum);
  }
}
