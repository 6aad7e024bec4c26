"""Questions to the store. The command line, the pages and the API all ask them here."""
