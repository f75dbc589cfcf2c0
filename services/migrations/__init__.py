"""The SQL that makes a participant's store, and brings one of an earlier release up to date.

Append to the lists, and never edit a released script. Nothing else here knows an earlier format.
"""
