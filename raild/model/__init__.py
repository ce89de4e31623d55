"""The words that every layer shares. No I/O."""
