"""The tuned CPU kernels: spec/arithmetic.md in Numba, on int16 vector instructions."""
