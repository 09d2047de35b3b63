"""`dentaljax serve`: the HTTP API, and the page that reviews and corrects scans."""
