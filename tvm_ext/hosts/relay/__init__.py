"""TVM with Relay: 0.19 and older."""
