def from_source(outputs: list[str], references: list[list[str]], sources: list[str]) -> list[float]:
    """The percentage of a headline's words that its source has."""
    shares = []
    for output, source in zip(outputs, sources, strict=True):
        words, known = output.lower().split(), set(source.lower().split())
        shares.append(100 * sum(word in known for word in words) / max(len(words), 1))
    return shares
