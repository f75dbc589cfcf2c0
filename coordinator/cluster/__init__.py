"""Which node drives a saga type: the lease, the each node's role, and the partitions."""
