"""Which node drives a saga type: the lease, the holder, standbys and followers, and snapshots."""
