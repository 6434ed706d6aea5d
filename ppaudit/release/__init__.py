"""What is handed over: the report's folder, signatures, the model card, the ledger, and verifying them."""
