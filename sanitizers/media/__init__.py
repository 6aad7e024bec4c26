"""Images and documents: reading their headers, and converting them."""
