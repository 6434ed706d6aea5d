"""What is audited. Only this folder knows whether that is a whole model, an adapter or an ensemble."""
