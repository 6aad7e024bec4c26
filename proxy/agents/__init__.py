"""The agents that Fairlead knows: one package or module for each, and one line in `registry`.

An `Agent` reads the agent's settings, points it at the proxy, and names its habits. Its `SavedSessions`
finds, reads and writes its saved sessions.
"""
