"""The keys of PostgreSQL advisory locks. They must be distinct, and the same in every release."""

MIGRATION_LOCK = 0x6F74656C71
DERIVATION_LOCK = 0x6F74656C72
GRAPH_LOCK = 0x6F74656C73
SPAN_PAGES_LOCK = 0x6F74656C7B
DISCOVERY_LOCK = 0x6F74656C7A
