"""Real programs, on loopback and in network namespaces that the tests make."""
