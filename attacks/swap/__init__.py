"""Look-alike records, made by swapping entities."""
