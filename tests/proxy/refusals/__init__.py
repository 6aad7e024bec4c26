"""Every known refusal of a history: refused when sent directly, and accepted through Fairlead.

What is not here is listed in docs/out-of-reach.md.
"""
