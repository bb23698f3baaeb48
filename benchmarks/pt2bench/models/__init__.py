"""Models to measure: our Llama, torchrec's collections and the user's own."""
