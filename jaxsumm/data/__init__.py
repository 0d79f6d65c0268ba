"""Text files to batches of ids. Runs on the host and never imports JAX."""
