"""The live outside world, as plain samples."""
