"""Spans as they are stored with the work that they describe, and their export by OTLP."""
