"""Names, phone numbers, mail addresses, dates and record numbers: finding them in texts, and making others up."""
