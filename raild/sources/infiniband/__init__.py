"""An InfiniBand subnet, read in band with the diagnostic tools."""
