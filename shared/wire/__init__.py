"""What travels between processes: message contracts, the envelope, and the names of subjects."""
