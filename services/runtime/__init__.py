"""A participant process: it takes messages, commits them in batches, and calls providers."""
