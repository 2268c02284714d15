"""From a graph of kernels to machine code: the program, its arena and its entry point."""
