"""`fairlead mcp`: tools with which a model gets back what was stripped, and looks at image files."""
