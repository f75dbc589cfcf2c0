"""What an operator does to sagas, and the preview of each action."""
