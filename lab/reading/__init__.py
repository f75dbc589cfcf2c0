"""Asks a lab or a deployment about its sagas: through its broker, or through its files."""
