"""Decoding a change of weights into the gradients of records, by K-FAC-preconditioned ridge regression.

Training adds up gradients. Under Adam, the change of a weight matrix is roughly

    ΔW ≈ Σᵢ cᵢ gᵢ / √v,

where gᵢ is the gradient of record i's fit (minus its loss), v is the mean squared gradient of each weight, and the
coefficient cᵢ is positive for a record that was trained on and 0 for any other. An attacker who has the base and the
weights knows ΔW, and can compute gᵢ for any candidate. So they can regress for c.

1. `blocks.py` chooses the modules whose change is read.
2. `gradients.py` takes every candidate's gradient of those. It is the sum over the record's tokens of
   backprop ⊗ activation, so only these two factors are kept (`store.py`). The gradients turned as training went on,
   so they are taken at a few points between the base and the trained weights. In the regression, i runs over every
   pair of a point and a record, and a record's figures are the means over its points.
3. `kfac.py` whitens the gradients and ΔW·√v. All records push in a few common directions, and whatever the sum above
   gets wrong is shaped like a gradient too, so least squares is only apt in the metric of the inverse Fisher matrix.
   K-FAC (Martens and Grosse 2015) takes that matrix as the product of the backprops' and the activations' covariance.
4. `ridge.py` solves for c by conjugate gradients, without ever writing out a gradient or their kernel. That takes a
   list of candidates, so c is called `listed`. An attacker with one record has only its projection, called `single`.
5. `likelihood.py` turns each coefficient into the log-likelihood ratio of membership.

`row_space.py` is a second statistic from the same factors, which uses only the size of the backprops. `decode.py`
runs steps 1 to 4, and `settings.py` has every constant of those. `lora.py` does the same for a
language model's adapter. Who is a member plays no part in any of it.
"""
