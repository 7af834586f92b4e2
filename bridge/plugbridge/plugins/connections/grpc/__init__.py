"""Speaks the contract over gRPC to one replica."""
