"""The C code around a model's kernels, and the linking of both."""
