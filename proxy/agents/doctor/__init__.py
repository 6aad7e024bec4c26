"""`fairlead doctor`: what stands between an agent and its provider, checked one thing at a time."""
