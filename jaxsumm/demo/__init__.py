"""A generated corpus, and the run that `jaxsumm demo` trains on it."""
