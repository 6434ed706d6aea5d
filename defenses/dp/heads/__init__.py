"""A linear head on a frozen public encoder, from noisy sums of the records' vectors.

No record or person moves a sum by more than 1, and Gaussian sums compose exactly, so all of them together are one
Gaussian mechanism (Dong et al. 2022). `sums.py` is the only way from the records to a head. `classes.py`, `tags.py`
and `numbers.py` fit one for each kind of task, and `kinds.py` ties those to a network.
"""
