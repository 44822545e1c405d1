"""What paddlekit stores for its users: model folders with their model.yml, and outputs."""
