"""Every stated limit holds, and work grows in step with a request."""
