"""The audit store: what was changed in each request, and the originals."""
