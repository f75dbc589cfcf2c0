"""All that surrounds the engine. CONTRIBUTING.md says what each folder holds.

For production: `serve`, `status`, `audit`, `traces`, `operating`, `histories` and `reading`.
For experiments: `scenarios`, `faults`, `processes`, `simulation`, `chaos`, `shrinking`, `sweeps`,
`bench`, `explore`, `conform`, `exercise` and `drill`. `cli`, `web` and `terminal` show both.
"""
