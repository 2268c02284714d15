"""`compile` and the TVM passes: the order in which the layers below are used."""
