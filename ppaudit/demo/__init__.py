"""The demo, and the synthetic notes that it and the tutorial use."""
