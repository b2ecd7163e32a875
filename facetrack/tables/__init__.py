"""The six tables: their schemas, and how they are written, committed and read."""
