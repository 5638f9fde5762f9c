"""SQL files: one for each published view and function, and the scripts for releases and restores."""
