"""The row schema and the store."""
