"""What keeps a count right: in a crowd, where classes compete, and in a large scene."""
