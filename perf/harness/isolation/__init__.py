"""Loads that could hurt other clients, and the clients that would notice."""
