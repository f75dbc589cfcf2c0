"""A scenario: its file, the lab that it needs, playing it, and its result."""
