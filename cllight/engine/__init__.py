"""The loop over tasks, phases, epochs and steps, with its schedules, optimisers and saved state."""
