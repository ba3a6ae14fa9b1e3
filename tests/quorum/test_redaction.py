import hashlib
import json
import random
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otelquorum.common.models import MAX_NAME, check_text, item_name
from otelquorum.graph.build.node_ids import address_id, node_id, redacted_id
from otelquorum.graph.series.measures import KINDS, name_of
from otelquorum.quorum.manifest import InvalidManifest, parse_manifest

# Each hides `hush`.
SECRETS = [
    "hush@example.com",
    "users/a.hush+tag@mail.example.co.uk/inbox",
    "Mail <hush@bücher.example>",
    "https://crm.example/people/hush%40example.com",
    "https://user:hush@api.example/v1",
    "https://hush@git.example/repo.git",
    "postgres://app:p/w#hush@db:5432/app",
    "redis://:hush@cache",
    "app:hush@tcp(db:3306)/app",
    "app:hush@db:5432/app",
    "https://bucket.example/o?X-Amz-Signature=hush",
    "https://bucket.example/o?hush",
    "https://bucket.example/o?q=a b&code=hush",
    "https://app.example/callback#hush",
    "/download?code=hush",
    "https://shop.example/cart;jsessionid=hush",
    "https%3A%2F%2Fbucket.example%2Fo%3FX-Amz-Signature%3Dhush",
    "Server=db;Password=hush;Database=app",
    '{"api_key":"hush"}',
    "X-Api-Key: hush",
    "Authorization: Bearer hush.hush",
    "Authorization: Basic hush1234Zm9v",
    "bearer hushhush",
    "eyJhbGciOiJIUzI1NiJ9.hush.hush",
    "for_sk-proj-hush_hush-hush",
    "sk-hushhushhushhush1234",
    "sk_live_hushhush",
    "ghp_hushhushhushhushhush",
    "xoxb-1234-hush-hush",
    "https://hooks.slack.com/services/T0/B0/hush",
    "https://api.telegram.org/bot1:hush/send",
    "hush.m.pipedream.net",
    "https://hush.ngrok-free.app/",
]
PLAIN_ITEMS = [
    "ORD-2024-000123456",
    "6fa459ea-ee8a-3ca4-894e-db77e160355e",
    "da39a3ee5e6b4b0d3255bfef95601890afd80709",
    "https://example.com:8443/users/1234567/report.pdf",
    "https://example.com:8443",
    "https://medium.com/@some.writer/post",
    "http://[::1]:80/a",
    "s3://bucket/key:1",
    "arn:aws:secretsmanager:eu-west-1:123456789012:secret:name",
    "git@github.com:org/repo.git",
    "lodash@4.17.21",
    "ubuntu:22.04@sha256:1234abcd",
    "logo@2x.png",
    "org/repo#123",
    "/home/ci/src/main.py",
    "What is the capital of France?",
    "task-management-for-everybody",
]
PLAIN_NODES = [
    "model:us.anthropic.claude-haiku-4-5-20251001-v1:0",
    "model:claude-3-5-sonnet@20240620",
    "model:gpt-4.1-mini-2025-04-14",
    "model:Qwen/Qwen2.5-Coder-32B-Instruct",
    "model:doubao-1-5-pro-32k-250115",
    "agent:Senior Research Analyst",
    "agent:Head of Data Science",
    "agent:Customer support triage agent",
    "agent:Agent for billing questions",
    "agent:Basic Researcher",
    "tool:GetS3BucketPolicyV2",
    "tool:SendToS3AndGetUrl",
    "tool:mcp__github__create_pull_request",
    "queue:/home/kitchen/light",
    "queue:token:refresh",
    "database:mssql/Users",
    "database:redis/0",
    "external:10.20.30.40",
    "external:payments.prod.svc.cluster.local",
    "service:unknown_service:python3",
    "external:(other)",
]

fragments = st.sampled_from(
    [*SECRETS, *PLAIN_ITEMS, *"#?@/:=. \0\n\ud800", "://", "#0123456789abcdef", "x" * 150, "key"]
)
keys = st.lists(fragments | st.text(min_size=1, max_size=5), min_size=1, max_size=5).map("".join)


def as_released(key):
    """What 0.1.0 stored, and what its SDK sends."""
    try:
        return check_text(key)
    except ValueError:
        whole = key.encode(errors="backslashreplace")
        return whole.decode().replace("\0", "")[:183] + "#" + hashlib.sha256(whole).hexdigest()[:16]


@pytest.mark.parametrize("text", SECRETS)
def test_a_secret_is_in_no_item_node_or_address(text):
    long = text + "&x=" * 100
    shown = [item_name(text), item_name(long), address_id(text), *(node_id(k, text) for k in KINDS)]
    assert [each for each in shown if "hush" in each] == []
    assert item_name(text) != item_name(text.replace("hush", "hosh"))


def test_an_item_keeps_what_is_safe_to_show():
    start, _, digest = item_name("https://u:p@bucket.example/a.pdf?sig=1").partition("#")
    assert (start, len(digest)) == ("https://bucket.example/a.pdf", 16)


def test_a_password_that_the_cut_splits_is_not_kept():
    assert "hush" not in item_name(f"https://user:{'hush' * 60}@api.example/")


@pytest.mark.parametrize("key", PLAIN_ITEMS)
def test_a_plain_item_stays(key):
    assert item_name(key) == key


@pytest.mark.parametrize("node", PLAIN_NODES)
def test_a_plain_node_stays(node):
    assert redacted_id(node) == node


@pytest.mark.parametrize(
    ("node", "redacted"),
    [
        ("queue:users/ann@example.com/inbox", "queue:users/{email}/inbox"),
        ("queue:reply-6FA459EA-ee8a-3ca4-894e-db77e160355e", "queue:reply-{id}"),
        ("queue:orders.48151623", "queue:orders.{id}"),
        ("queue:sms/+1 415 555 0123", "queue:sms/{id}"),
        ("agent:session_01ARZ3NDEKTSV4RRFFQ69G5FAV", "agent:session_{id}"),
        ("external:3f2a9c1b7d4e", "external:{id}"),
        ("database:sqlite//home/ann/x.db", "database:sqlite/~/x.db"),
        ("database:sqlite/C:\\Users\\Ann Lee\\x.db", "database:sqlite//~\\x.db"),
        ("service:" + item_name("bot-of/ann@example.com"), "service:bot-of/{email}"),
        ("agent:Refund order of Ann", "agent:(unnamed)"),
        ("agent:Write to Ann.", "agent:(unnamed)"),
        ("agent:Schreibe eine Antwort für Anna Schmidt", "agent:(unnamed)"),
        ("agent:请给客户张三写一封邮件，说明退款情况。", "agent:(unnamed)"),  # noqa: RUF001
        ("tool:Look up\nAnn", "tool:(unnamed)"),
    ],
)
def test_a_node_loses_what_is_personal_or_generated(node, redacted):
    assert redacted_id(node) == redacted


@pytest.mark.parametrize("letters", [string.ascii_letters, string.ascii_lowercase])
def test_nearly_every_random_token_is_an_id(letters):
    chance = random.Random(0)
    tokens = ["".join(chance.choices(letters + string.digits, k=24)) for _ in range(1000)]
    assert sum(node_id("queue", token) == "queue:{id}" for token in tokens) > 900


@given(keys)
def test_an_item_is_storable_idempotent_and_matches_its_released_form(key):
    stored = item_name(key)
    assert check_text(stored) == item_name(stored) == item_name(as_released(key))


@given(keys, fragments, fragments)
def test_different_items_stay_apart(start, one, other):
    assert (item_name(start + one) == item_name(start + other)) == (one == other)
    assert (item_name(one + start) == item_name(other + start)) == (one == other)


@given(st.sampled_from(KINDS), keys)
def test_a_node_and_an_address_are_storable_and_idempotent(kind, name):
    node, address = node_id(kind, name), address_id(name)
    assert (redacted_id(node), address_id(address)) == (node, address)
    check_text(name_of(node), MAX_NAME)
    check_text(address)


@pytest.mark.parametrize(
    "wrong",
    [
        {"timeout": "hush"},
        {"timeout": None, "deadline": "hush"},
        {"mode": "hush"},
        {"optional_quorum": "hush"},
        {"branches": [{"id": "a", "max_age": "hush", "authority": "hush", "at_least": "hush"}]},
        {"hush@example.com": 1},
        {"labels": {"hush@example.com": "a"}},
    ],
)
def test_a_bad_manifest_s_error_does_not_quote_its_value(wrong):
    with pytest.raises(InvalidManifest) as error:
        parse_manifest(json.dumps({"workflow": "w", "timeout": 1, "branches": []} | wrong))
    assert "hush" not in str(error.value)
