"""Finds memory leaks in Triton Inference Server. The command line is the interface; modules are private."""
