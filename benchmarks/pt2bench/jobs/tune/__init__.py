"""`bench tune`: search for the best plan, confirm it, and store every plan as a row."""
