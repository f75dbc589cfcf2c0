"""Spans as they are stored with the work that they describe, and their export by OTLP.

lab/traces builds a saga's trace from them.
"""
