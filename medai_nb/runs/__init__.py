"""The run folder: its identity, its stages and its top-level files."""
