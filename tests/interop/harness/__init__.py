"""Starts clusters, and builds and runs the outside clients."""
