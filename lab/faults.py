"""The faults, and the node that a ranker should blame for each."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Fault:
    """A fault to inject into one process, and the node that is its true cause."""

    name: str
    cause: str
    process: str
    stops: bool  # otherwise the process lives on, and misbehaves


FAULTS = {
    fault.name: fault
    for fault in (
        Fault("store-stopped", "service:store", "store", stops=True),
        Fault("normalizer-stopped", "service:normalizer", "normalizer", stops=True),
        Fault("invalid-payloads", "service:device-gateway", "device-gateway", stops=False),
        Fault("store-slow", "service:store", "store", stops=False),
        Fault("mongodb-stopped", "database:mongodb/telemetry", "mongodb", stops=True),
    )
}
