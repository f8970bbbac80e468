"""Methods that keep each update out of the directions that old tasks use."""
