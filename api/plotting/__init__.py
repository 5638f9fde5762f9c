"""Figures of sources and runs. They are matplotlib Figures, and need no display."""
