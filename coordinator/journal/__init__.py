"""The journal: what a partition's holders have decided, in order, in a stream of its own.

Theory of operation

A decision is made once, and is then a fact. The holder appends each commit to the journal as one
entry, applies it to its store, and only then tells anyone of it (recorder.py). Every other store is
made by applying the same entries, which runs no user code (follower.py).

The journal fences. Each append names the sequence that it expects, and a new holder begins its
term with an entry, so an earlier holder's next append is refused.

Each entry names the one before it, and a store remembers the terms that it has applied
(storage/marks.py). So any store can tell whether it has a given entry, and a node notices when the
broker has lost one that it has seen.

A snapshot is a copy of the holder's store, taken in the background. The journal is trimmed behind
it (compaction.py). A store that the journal no longer continues loads a snapshot, unless that lacks
something which the store has (snapshots.py).
"""
