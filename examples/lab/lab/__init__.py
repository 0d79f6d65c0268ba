"""An encoder, an objective, a reward and a metric for jaxsumm. docs/extending.md goes through them."""
