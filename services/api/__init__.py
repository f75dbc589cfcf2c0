"""What the author of a participant uses: `Participant`, `Call` and the ledger."""
