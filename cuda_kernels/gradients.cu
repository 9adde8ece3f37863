// Stores each row's weighted gradient and hessian, or what the classes of a row need to get theirs.
//
// Shapes:  scores [output][row_count]; targets, weights [row_count] (null weights mean 1);
//          derivatives [output][row_count] as (gradient, hessian); normalisers [row_count].
// Threads: one per row.
// Order:   rows are independent, and a row sums its classes from left to right.

#include "arithmetic.cuh"
#include "threads.cuh"
#include "links.cuh"
#include "derivatives.cuh"

extern "C" __global__ void __launch_bounds__(ROW_THREADS, 3)
compute_gradients(int loss, double loss_parameter, const double* __restrict__ scores,
                  const double* __restrict__ targets, const double* __restrict__ weights,
                  int row_count, int output_count, double2* derivatives) {
  for (i64 row = thread_in_grid(); row < row_count; row += threads_in_grid()) {
    double2 normaliser = make_double2(0.0, 1.0);
    if (loss == LOSS_SOFTMAX) {
      normaliser = softmax_normaliser(scores + row, row_count, output_count);
    }
    for (int output = 0; output < output_count; ++output) {
      const i64 place = (i64)output * row_count + row;
      const RowInputs inputs = {make_double2(scores[place], targets[row]), normaliser,
                                weights ? weights[row] : 1.0};
      derivatives[place] = derive(loss, loss_parameter, output, output_count, inputs);
    }
  }
}

extern "C" __global__ void __launch_bounds__(ROW_THREADS, 3)
normalise_rows(const double* __restrict__ scores, int row_count, int output_count,
               double2* __restrict__ normalisers) {
  for (i64 row = thread_in_grid(); row < row_count; row += threads_in_grid()) {
    normalisers[row] = softmax_normaliser(scores + row, row_count, output_count);
  }
}
