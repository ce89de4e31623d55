"""Answers "is it the network, and where" from evidence that is already gathered. No I/O."""
