"""Turns measurements into the figures of the docs."""
