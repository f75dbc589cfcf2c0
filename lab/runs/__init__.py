"""Playing a scenario: its file, the lab that it needs, random schedules, and the result."""
