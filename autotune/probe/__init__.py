"""One launch: its supervisor, what is read from it, and why it failed."""
