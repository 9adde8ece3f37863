// A row's weighted gradient and hessian. Twin: backends/cpu/gradients.py.
//
// They take as many bytes as the score and the target that they come from, so the kernels that
// need them compute them, unless they come from a ranking or from the user's function.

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

// The largest score of a row, and the sum of its classes' terms from left to right.
__device__ __forceinline__ double2 softmax_normaliser(const double* scores, i64 score_stride,
                                                      int class_count) {
  double largest = scores[0], sum = 0.0;
  for (int k = 1; k < class_count; ++k) largest = fmax(largest, scores[k * score_stride]);
  for (int k = 0; k < class_count; ++k) sum += portable_exp(scores[k * score_stride] - largest);
  return make_double2(largest, sum);
}

struct RowInputs {
  double2 pair;  // the score and the target, or stored derivatives
  double2 normaliser;
  double weight;
};

__device__ __forceinline__ double2 derive(int loss, double parameter, int output, int output_count,
                                          const RowInputs& inputs) {
  const double score = inputs.pair.x, target = inputs.pair.y;
  double2 pair;
  if (loss == LOSS_SOFTMAX) {
    const double damping = (double)output_count / (double)(output_count - 1);
    const double probability = portable_exp(score - inputs.normaliser.x) / inputs.normaliser.y;
    pair = make_double2(target == (double)output ? probability - 1.0 : probability,
                        (1.0 - probability) * probability * damping);
  } else {
    pair = row_derivatives(loss, parameter, score, target);
  }
  return make_double2(pair.x * inputs.weight, pair.y * inputs.weight);
}

// Where a kernel gets derivatives. Loading is a step of its own, so that it can run ahead.
struct DerivativeSource {
  const double2* derivatives;  // null unless they are stored
  int loss;
  double loss_parameter;
  const double *scores, *targets, *weights;
  const double2* normalisers;
  int row_count, output_count;

  __device__ __forceinline__ RowInputs load(int output, i64 row) const {
    const i64 place = (i64)output * row_count + row;
    RowInputs inputs = {make_double2(0.0, 0.0), make_double2(0.0, 1.0), 1.0};
    if (derivatives) {
      inputs.pair = derivatives[place];
      return inputs;
    }
    inputs.pair = make_double2(scores[place], targets[row]);
    if (normalisers) inputs.normaliser = normalisers[row];
    if (weights) inputs.weight = weights[row];
    return inputs;
  }

  __device__ __forceinline__ double2 finish(int output, const RowInputs& inputs) const {
    return derivatives ? inputs.pair : derive(loss, loss_parameter, output, output_count, inputs);
  }
};
