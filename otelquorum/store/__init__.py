"""Tables and queries: the only SQL. One set of them serves SQLite and PostgreSQL."""
