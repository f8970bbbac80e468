"""Heads that follow from sums over the features, and take no step."""
