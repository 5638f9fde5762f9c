"""The private tables, in schema `store`. Importing this package declares all of them on `metadata`."""

from oddsky.schema.tables import external, inputs, quality, results
from oddsky.schema.tables.base import metadata

__all__ = ["external", "inputs", "metadata", "quality", "results"]
