"""The depot's `store` on an ORM. An order's `how` says how the handler goes about it."""
