"""Readers of the files that users bring. `jaxsumm.data.corpus` puts them together."""
