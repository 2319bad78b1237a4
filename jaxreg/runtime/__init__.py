"""The bottom layer: compilation and its cache, devices, memory, threads and processes."""
