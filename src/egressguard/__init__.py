"""A policy boundary for AI agents."""
