"""The driver: the plan, the one measuring loop and when it stops."""
