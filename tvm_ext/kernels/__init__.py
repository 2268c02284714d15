"""TIR kernels, and the selection that maps a graph onto them."""
