"""What every other part speaks of: a call, its outcome and errors, and what a plugin offers."""
