"""Adapters between the shared graph and Relay, Relax and MXNet."""
