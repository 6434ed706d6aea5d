"""A private language model from few weights, in directions that public texts choose.

`public.py` learns what the proxy can teach, which costs no privacy. `directions.py` finds the directions of a few
matrices that matter most to the model's predictions, and `steps.py` takes some noisy steps of Newton's method there.
"""
