"""One saga's stored history, told as its calls and its family."""
