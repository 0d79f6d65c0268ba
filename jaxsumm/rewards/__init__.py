"""Rewards for the policy gradient, computed on the host with NumPy."""

from jaxsumm.interfaces import RewardBatch
from jaxsumm.rewards.reward import Reward

__all__ = ["Reward", "RewardBatch"]
