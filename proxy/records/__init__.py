"""One record per request, and where it goes."""
