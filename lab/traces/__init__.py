"""Traces and timelines: what happened to a saga, merged from every process's store."""
