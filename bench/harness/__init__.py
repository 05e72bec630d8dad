"""Takes measurements: of kernels, of calls, of compiling and of tuning."""
