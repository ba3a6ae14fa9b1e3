"""Root-cause analysis: detects changes in the graph, and tells causes from symptoms."""
