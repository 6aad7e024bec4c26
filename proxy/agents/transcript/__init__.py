"""Claude Code's transcripts: one JSON object a line, of which some are messages, linked into a tree."""
