// Each row's weighted gradient and hessian.
//
// Shapes:  scores [output][row_count]; targets, weights [row_count] (null weights mean 1);
//          derivatives [output][row_count] as (gradient, hessian).
// Threads: one per row.
// Order:   rows are independent, and a row sums its classes from left to right.

#include "arithmetic.cuh"
#include "threads.cuh"
#include "links.cuh"

// The robust losses have no useful hessian, so 1 stands in, and their leaves are refitted.
// So too for the exponential loss, whose own hessian draws splits to rows that are already right.
__device__ __forceinline__ double2 row_derivatives(int loss, double parameter, double score,
                                                   double target) {
  const double error = score - target;
  switch (loss) {
    case LOSS_SQUARED_ERROR:
      return make_double2(error, 1.0);
    case LOSS_HUBER:
      return make_double2(fmin(fmax(error, -parameter), parameter), 1.0);
    case LOSS_QUANTILE:
      return make_double2(error > 0.0 ? 1.0 - parameter : error < 0.0 ? -parameter : 0.0, 1.0);
    case LOSS_ABSOLUTE_ERROR:
      return make_double2(error > 0.0 ? 1.0 : error < 0.0 ? -1.0 : 0.0, 1.0);
    case LOSS_TWEEDIE: {
      const TweedieTerms terms = tweedie_terms(parameter, score, target);
      // The gamma hessian vanishes for rows far below their score, and no split could reach them.
      const double own = (2.0 - parameter) * terms.expected + (parameter - 1.0) * terms.observed;
      const double hessian = fmax(own, LEAST_CURVATURE * terms.expected);
      return make_double2(terms.expected - terms.observed, hessian);
    }
    case LOSS_EXPONENTIAL: {
      const double sign = 1.0 - 2.0 * target;
      return make_double2(sign * tame_exp(sign * score), 1.0);
    }
    default: {  // LOSS_LOGISTIC
      const Odds odds = logistic(score);
      const double gradient = target > 0.0 ? -odds.negative : odds.positive;
      return make_double2(gradient, odds.negative * odds.positive);
    }
  }
}

extern "C" __global__ void __launch_bounds__(ROW_THREADS, 3)
compute_gradients(int loss, double loss_parameter, const double* __restrict__ scores,
                  const double* __restrict__ targets, const double* __restrict__ weights,
                  int row_count, int output_count, double2* derivatives) {
  for (i64 row = thread_in_grid(); row < row_count; row += threads_in_grid()) {
    const double target = targets[row];
    const double weight = weights ? weights[row] : 1.0;
    if (loss != LOSS_SOFTMAX) {
      const double2 pair = row_derivatives(loss, loss_parameter, scores[row], target);
      derivatives[row] = make_double2(pair.x * weight, pair.y * weight);
      continue;
    }
    double* terms = (double*)(derivatives + row);
    const i64 term_stride = 2 * (i64)row_count;
    const double sum = softmax_terms(scores + row, row_count, output_count, terms, term_stride);
    const double damping = (double)output_count / (double)(output_count - 1);
    for (int k = 0; k < output_count; ++k) {
      const double probability = terms[k * term_stride] / sum;
      const double gradient = target == (double)k ? probability - 1.0 : probability;
      const double hessian = (1.0 - probability) * probability * damping;
      derivatives[(i64)k * row_count + row] = make_double2(gradient * weight, hessian * weight);
    }
  }
}
