"""One module an engine. A worker imports only its own, as the worker's memory is measured."""
