"""The pages and the JSON API under /_fairlead/."""
