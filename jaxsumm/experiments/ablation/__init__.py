"""Train every variant of a suite with every seed, sharing what they have in common."""
