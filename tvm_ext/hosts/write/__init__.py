"""ONNX nodes as Relay or Relax calls."""
