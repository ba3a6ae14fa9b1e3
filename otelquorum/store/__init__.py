"""Tables and queries. All of the project's SQL is here, and serves both SQLite and PostgreSQL."""
