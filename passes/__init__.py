"""Graph rewrites, one family a file. Nothing here imports TVM."""
