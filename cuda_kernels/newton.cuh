// The regularised Newton step of a leaf, in the tree's units. Twin: backends/cpu/newton.py.

// The size of the gradient that is left after the L1 penalty.
__device__ __forceinline__ double pull_of(Sums sums, const Scales& scales) {
  return fmax(fabs((double)sums.gradient) - scales.reg_alpha, 0.0);
}

// Twice the fall in loss that the step brings: G^2 / (H + lambda) unless the step is bounded.
__device__ __forceinline__ double leaf_score(Sums sums, const Scales& scales,
                                             double smoothing = 0.0) {
  const double pull = pull_of(sums, scales), bound = scales.max_step;
  const double curvature = (double)sums.hessian + (scales.reg_lambda + smoothing);
  const double step = pull / curvature;
  if (step > bound) return ((pull + pull) - bound * curvature) * bound;
  return step * pull;
}

__device__ __forceinline__ double leaf_step(Sums sums, const Scales& scales) {
  const double curvature = (double)sums.hessian + scales.reg_lambda;
  const double step = fmin(pull_of(sums, scales) / curvature, scales.max_step);
  return sums.gradient > 0 ? 0.0 - step : step;
}
