"""Timing a model beside stock TVM, ONNX Runtime and OpenVINO."""
