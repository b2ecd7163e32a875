"""Generated scenes with exact ground truth, for the example clips, the tests and the benchmarks."""
