"""Studies built on runs: ablations, statistics, reports, ratings and benchmarks."""
