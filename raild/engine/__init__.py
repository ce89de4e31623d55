"""Observations in, reports out. Synchronous; reads no clock, disk or socket."""
