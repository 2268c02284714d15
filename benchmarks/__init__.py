"""Benchmark models and suites. Run each as a module from the checkout."""
