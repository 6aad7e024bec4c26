"""Mutation testing of `sanitizers/` and `budget/`: `uv run --group mutation python -m tests.mutation`.

mutmut makes the mutants. Its own runner starts pytest for each one and runs every test that enters the
function, which takes hours here. Ours collects once, and tries the likeliest tests that reach the line.
"""
