"""Finds agents' saved sessions, repairs them, and carries them from one agent to another.

Each agent's own format is in its package under `agents`. A repair sends the file's own messages through
`fitting` and writes them back in place. A conversion goes by way of `agents.turns`.
"""
