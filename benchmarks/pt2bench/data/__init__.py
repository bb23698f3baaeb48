"""Random draws, and readers of users' files."""
