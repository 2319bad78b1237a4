"""The command line. It calls the public API and holds no statistics of its own."""
