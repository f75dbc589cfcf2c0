"""Access to NATS: the connection, pulling messages, KV, the registry, and request and reply."""
