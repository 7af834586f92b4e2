"""State that is one bridge's own, or that several share through Redis or Valkey."""
