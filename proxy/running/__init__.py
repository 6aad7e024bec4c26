"""`fairlead run`: a child in the foreground, and a proxy of its own beside it."""
