"""The graph's stored time series: their layout, resolutions and rollups."""
