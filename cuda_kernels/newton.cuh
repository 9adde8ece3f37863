// The regularised Newton step of a leaf, in the tree's units. Twin: backends/cpu/newton.py.

struct Step {
  double value;
  double score;  // twice the fall in loss that it brings: G^2 / (H + lambda) unless it is bounded
};

__device__ __forceinline__ Step newton_step(Sums sums, const Scales& scales, Bounds bounds,
                                            double smoothing = 0.0) {
  const double gradient = (double)sums.gradient;
  const double curvature = (double)sums.hessian + (scales.reg_lambda + smoothing);
  const double pull = fmax(fabs(gradient) - scales.reg_alpha, 0.0), size = pull / curvature;
  const double free = gradient > 0.0 ? -size : size;
  const double value = fmin(fmax(free, bounds.lower), bounds.upper);
  if (value == free) return {value, size * pull};
  // A bound can force the step uphill, and then this is negative.
  const double push = (value > 0.0 ? -gradient : gradient) - scales.reg_alpha;
  return {value, ((push + push) - fabs(value) * curvature) * fabs(value)};
}

__device__ __forceinline__ Bounds root_bounds(const Scales& scales) {
  return {-scales.max_step, scales.max_step};
}
