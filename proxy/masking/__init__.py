"""Keeps secrets from the provider and the store, and gives them back to the agent.

`documents` lists a body's strings. `finder` recognises secrets in one, by `formats`, `marks` and `looks`.
`masker` puts placeholders in their place, `vault` remembers them, `restoring` puts them back in the reply,
and `redaction` keeps them out of records. `stage` is what one request holds of all this.

Only `finder` and the modules that it uses need the `secrets` extra in order to be imported.
"""
