"""raild: which cable, port or switch is hurting which ranks of which job.

The names exported here are the whole public Python API. Every submodule is internal.
"""

__all__ = ["__version__"]

__version__ = "0.1.0"
