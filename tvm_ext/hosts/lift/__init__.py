"""Relay's and Relax's operators as ONNX nodes."""
