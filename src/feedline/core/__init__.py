"""What every other folder builds on: errors, arrays, kernels, memory and threads."""
