"""Back up a site to one file, which can be restored into SQLite or PostgreSQL."""
