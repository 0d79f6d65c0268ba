"""The generator and the discriminator: pure Flax modules that do no I/O and hold no state."""
