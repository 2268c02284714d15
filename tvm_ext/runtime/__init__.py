"""Compiled models: in this process, over RPC or in an emulator."""
