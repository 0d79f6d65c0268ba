"""Text to tokens and back. Runs on the host and never imports JAX."""
