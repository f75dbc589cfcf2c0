"""An operator's commands as the holder carries them out: skip, reset, rebase, trim and prune."""
