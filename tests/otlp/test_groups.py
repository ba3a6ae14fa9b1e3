from otelquorum.otlp.decode_protobuf import decode
from tests.support.spans import span, to_protobuf


def test_only_groups_of_one_resource_and_scope_are_merged():
    exports = [("a", "x", "1"), ("b", "x", "2"), ("a", "y", "3"), ("a", "x", "4")]
    batch = decode(
        b"".join(
            to_protobuf([span(name=name)], resource={"service.name": service}, scope=scope)
            for service, scope, name in exports
        )
    )
    found = [
        (batch.read(resource["service.name"]), scope, "".join(each.name for each in spans))
        for resource, scope, spans in batch.groups
    ]
    assert found == [("a", "x", "14"), ("b", "x", "2"), ("a", "y", "3")]
