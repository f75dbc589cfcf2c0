"""Leases in a Django application. `make leasing` serves it; see README.md in this folder."""
