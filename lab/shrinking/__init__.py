"""Makes a failing scenario as small as it can be."""
