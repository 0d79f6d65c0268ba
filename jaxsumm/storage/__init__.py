"""Files on disks and in buckets: one atomic write, one lock, one listing."""
