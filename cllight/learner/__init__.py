"""A learner that lasts: teach it a folder at a time, ask it, and take it elsewhere."""
