"""Nodes by SSH: one fixed script, and the reading of what it prints."""
