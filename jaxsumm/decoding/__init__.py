"""Greedy decoding, sampling and beam search. All are pure, and only `search` knows more than a step function."""
