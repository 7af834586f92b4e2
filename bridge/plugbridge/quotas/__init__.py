"""What callers may use up: rate limits and budgets."""
