"""End-to-end tests with real agents. See docs/agents.md for how to switch them on."""
