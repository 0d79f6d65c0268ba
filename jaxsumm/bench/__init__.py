"""`jaxsumm bench`: throughput of the real training and decoding code, on generated pairs."""
