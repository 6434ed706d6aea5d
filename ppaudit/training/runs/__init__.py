"""Reading what another library's Trainer did, while it is still in memory."""
