"""Built-in scenarios. They reach torch only through `workloads`, so listing them is quick."""
