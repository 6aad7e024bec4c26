"""Servers that run models with small windows, and may cut a prompt or fall silent without saying so."""
