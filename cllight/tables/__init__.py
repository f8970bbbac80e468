"""Run a grid of rows and seeds, aggregate it, and write it out."""
