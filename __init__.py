"""A saga coordinator on NATS JetStream, and a lab around it."""
