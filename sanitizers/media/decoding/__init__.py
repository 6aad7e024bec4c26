"""The code that runs native decoders. Only the media worker process imports it."""
