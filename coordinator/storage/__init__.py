"""A saga type's SQLite file: its schema, the history, due times, and the queries that read it."""
