"""Starts, watches and stops a lab's processes."""

import sys

# How to run the command. -P keeps packages in the working directory from shadowing any of ours.
SAGALAB = (sys.executable, "-P", "-m", __name__.rpartition(".")[0])
# The supervisor starts a child with this flag, so that the child need not import the command line.
CHILD = "--child"
# A simulated run is started with this flag and the directory that holds its order.
SIMULATION = "--simulation"
# A fork server is started with this flag and the number of its socket.
FORK_SERVER = "--fork-server"
