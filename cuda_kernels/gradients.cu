// Each row's weighted gradient and hessian.
//
// Shapes:  scores [output][row_count]; targets, weights [row_count] (null weights mean 1);
//          derivatives [output][row_count] as (gradient, hessian).
// Threads: one per row.
// Order:   rows are independent, and a row sums its classes from left to right.

#include "arithmetic.cuh"
#include "threads.cuh"
#include "links.cuh"

extern "C" __global__ void __launch_bounds__(ROW_THREADS)
compute_gradients(int loss, const double* __restrict__ scores, const double* __restrict__ targets,
                  const double* __restrict__ weights, int row_count, int output_count,
                  double2* derivatives) {
  for (i64 row = thread_in_grid(); row < row_count; row += threads_in_grid()) {
    const double target = targets[row];
    const double weight = weights ? weights[row] : 1.0;
    if (loss == LOSS_SQUARED_ERROR) {
      derivatives[row] = make_double2((scores[row] - target) * weight, weight);
    } else if (loss == LOSS_LOGISTIC) {
      const Odds odds = logistic(scores[row]);
      const double gradient = target > 0.0 ? -odds.negative : odds.positive;
      derivatives[row] = make_double2(gradient * weight, odds.negative * odds.positive * weight);
    } else {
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
}
