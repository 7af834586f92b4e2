"""What a caller fetches later: the tasks of background calls, and results too large to send at once."""
