"""Time real training steps, for dry runs and benchmarks."""
