"""Time the real training and decoding code, for `jaxsumm bench` and for the dry runs of `train` and `ablate`."""
