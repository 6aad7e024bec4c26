"""Keeps secrets from the provider and the store, and gives them back to the agent.

`documents` lists a body's strings. `finder` recognises secrets in one, with `marks` and `looks`. `masker`
puts placeholders in their place, `vault` remembers them, and `restoring` puts them back in the reply.
`stage` is what one request holds of all this, and keeps secrets out of its record.

Only `finder` and `marks` need the `secrets` extra in order to be imported.
"""
