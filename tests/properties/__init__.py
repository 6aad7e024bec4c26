"""The design's promises, on generated histories in all five dialects.

They are seeded and quick. For a long run with fresh seeds: PROPERTY_EXAMPLES=2000 pytest tests/properties
"""
