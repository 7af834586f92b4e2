"""What handlers return and raise, and how it is encoded as JSON and as protobuf messages."""
