"""The HTTP server. Start reading at handler.py."""
