"""Everything that users call, beside the same in LightGBM."""
