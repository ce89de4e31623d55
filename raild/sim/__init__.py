"""A simulated fabric with its own wiring, routing and encoders. It shares no code with the sources."""
