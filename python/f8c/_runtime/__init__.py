"""Runs compiled regions on real tensors, and keeps each layer's scaling state."""
