"""Turns a graph of ATen ops into a function of f8c's dialect."""
