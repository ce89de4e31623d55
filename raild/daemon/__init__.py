"""Drives the engine: configuration, schedule, reload, state file, systemd."""
