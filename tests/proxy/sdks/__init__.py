"""The providers' own client libraries, through the proxy."""
