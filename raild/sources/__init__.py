"""All device I/O, one module or folder a protocol."""
