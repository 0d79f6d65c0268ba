"""The generated corpus that `jaxsumm demo` trains on."""
