"""Drawing text, tables and traces for a terminal."""
