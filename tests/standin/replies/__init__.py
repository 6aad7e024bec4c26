"""Each API's replies. A module has `whole`, `stream`, `failure` (an error inside a 200) and `count`."""
