"""The contracts of the shipped sagas and services."""
