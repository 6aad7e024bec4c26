"""Turns a provider's refusal into a lesson, and the lesson into a better request."""
