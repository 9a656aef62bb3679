"""Kernels for a CPU: operations as plain records, and the threads and the machine code that run them."""
