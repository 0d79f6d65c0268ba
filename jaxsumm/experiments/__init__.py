"""Studies built on runs: ablations, statistics, reports and human ratings."""
