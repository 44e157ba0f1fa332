"""Finds the regions of a graph that Dynamo has captured, and replaces each by one call."""
