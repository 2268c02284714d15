"""Graph repairs and fast CPU kernels for Apache TVM."""
