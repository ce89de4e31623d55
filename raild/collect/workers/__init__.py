"""Workers are processes that poll targets, and send their events to the one engine."""
