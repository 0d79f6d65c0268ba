"""Greedy decoding, sampling and beam search. All are pure, and know only a step function and special ids."""
