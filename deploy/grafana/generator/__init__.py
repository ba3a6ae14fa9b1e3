"""Builds the dashboards with Grafana's foundation SDK."""

import json

from grafana_foundation_sdk.cog.encoder import JSONEncoder

from . import branches, daemon, graph, verdicts


def generate() -> dict[str, str]:
    """Returns each dashboard's file name and JSON."""
    files = {}
    for module in (verdicts, branches, graph, daemon):
        built = module.build().build()
        for number, panel in enumerate(built.panels or (), 1):
            panel.id_val = number
        text = json.dumps(built, cls=JSONEncoder, indent=2, sort_keys=True)
        files[f"{built.uid}.json"] = text + "\n"
    return files
