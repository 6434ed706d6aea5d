"""Tuned kernels for processors. Each is tested against the plain computation that it stands for."""
