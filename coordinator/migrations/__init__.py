"""Converts what earlier releases stored. Nothing else in the coordinator knows their formats.

| Module | Converts | When |
|---|---|---|
| scripts.py | a SQLite file | it is opened, loaded as a snapshot, or copied for inspection |
| first_start.py | what needs the saga's code | a node first takes the lease with that store |
| first_term.py | nothing, but says which store may begin the journal | it has yet to begin |
| leases.py | a lease's value | it is read; the next write stores the new form |

uncounted_money.py is a part of the first start. start_fingerprints.py recognises what cannot be
converted.
"""
