// From scores to probabilities. Twin: backends/cpu/links.py.

struct Odds {
  double negative, positive;
};

// Each side is computed directly: 1 - p would lose a small probability.
__device__ __forceinline__ Odds logistic(double score) {
  const double ratio = portable_exp(-fabs(score));
  const double large = 1.0 / (ratio + 1.0);
  const double small = ratio * large;
  return score > 0.0 ? Odds{small, large} : Odds{large, small};
}

// Writes exp(score - largest score) for each class, and returns their sum from left to right.
__device__ __forceinline__ double softmax_terms(const double* scores, i64 score_stride,
                                                int class_count, double* terms, i64 term_stride) {
  double largest = scores[0];
  for (int k = 1; k < class_count; ++k) largest = fmax(largest, scores[k * score_stride]);
  double sum = 0.0;
  for (int k = 0; k < class_count; ++k) {
    const double term = portable_exp(scores[k * score_stride] - largest);
    terms[k * term_stride] = term;
    sum += term;
  }
  return sum;
}

__device__ __forceinline__ double tame_exp(double x) {
  return portable_exp(fmin(x, TAME_EXP_LIMIT));
}

// The two terms of the Tweedie gradient under a log link: y * mu^(1 - p) and mu^(2 - p).
struct TweedieTerms {
  double observed, expected;
};

__device__ __forceinline__ TweedieTerms tweedie_terms(double power, double score, double target) {
  return {power == 1.0 ? target : target * tame_exp((1.0 - power) * score),
          power == 2.0 ? 1.0 : tame_exp((2.0 - power) * score)};
}
