from jaxsumm import RewardBatch


def brief(batch: RewardBatch, limit: int = 8) -> list[float]:
    """Charges for each word beyond the limit."""
    return [-max(len(words) - limit, 0) / limit for words in batch.output_tokens]
