"""Model files: reading, normalizing and writing. Nothing here needs TVM."""
