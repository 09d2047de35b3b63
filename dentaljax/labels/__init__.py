"""Label files, label schemas and conversions between them."""
