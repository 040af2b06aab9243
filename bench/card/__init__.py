"""The report for a machine with an NVIDIA GPU: see docs/cuda.md."""
