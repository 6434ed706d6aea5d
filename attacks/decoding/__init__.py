"""Decoding a change of weights into the gradients of records."""
