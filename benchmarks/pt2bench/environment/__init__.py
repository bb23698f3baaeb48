"""The hardware, the libraries, git and the toolchain."""
