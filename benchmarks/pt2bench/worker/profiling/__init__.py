"""Says where one step's time and memory go: to which operator, module and line.

In each process, one slow pass follows the Python and makes a map of each batch's operators. Later
passes record only when each operator starts and ends, which costs little, and are read with it.
"""
