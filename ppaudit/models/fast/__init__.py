"""Tuned kernels. `Batch.plain` switches them off."""
