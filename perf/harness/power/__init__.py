"""The parts of scripts/power-loss."""
