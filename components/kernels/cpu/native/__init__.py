"""What numba compiles. Only the process that builds the machine code imports these files."""
