"""The transactional outbox: its table, and the relay that publishes its rows."""
