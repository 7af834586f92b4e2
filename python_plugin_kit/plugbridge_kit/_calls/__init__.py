"""The state of one running call: its outcome, its outgoing events, its questions and its log."""
