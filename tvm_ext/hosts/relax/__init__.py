"""Today's TVM, with Relax."""
