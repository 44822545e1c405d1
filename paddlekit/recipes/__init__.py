"""A folder in: chooses the model, transforms and schedule, and runs whole jobs."""
