import pytest

from egressguard.model import OWN_MODEL_HOSTS, Category
from tests.support.policy import Rules, finding

HOSTS = "allowed_domains: [a.test, m.test, api.anthropic.com, api.openai.com], model_hosts: [m.test]"


def rules_with(tmp_path, classification=""):
    return Rules(tmp_path, f"network_policy: {{{HOSTS}, data_classification: {{{classification}}}}}")


def key(place):
    service = {"hosts": ("api.anthropic.com", OWN_MODEL_HOSTS), "places": ("header:x-api-key",)}
    return finding("ANTHROPIC_API_KEY", "k", Category.CREDENTIAL, place, **service)


@pytest.mark.parametrize(
    ("classification", "ordinary", "model"),
    [
        ("", "deny", "redact"),
        ("action: deny", "deny", "deny"),
        ("action: redact", "redact", "redact"),
        ("action: allow", "allow", "allow"),
        ("action: allow, entities: {credit_card: {action: deny}}", "deny", "deny"),
        ("financial_detection: false", "allow", "allow"),
        ("entities: {CREDIT_CARD: {min_count: 2}}", "allow", "allow"),
    ],
)
def test_what_becomes_of_a_finding(tmp_path, classification, ordinary, model):
    rules = rules_with(tmp_path, classification)
    verdicts = [
        rules.http("POST", f"https://{host}/", finding()).verdict
        for host in ("a.test", "m.test", "api.openai.com")
    ]
    assert verdicts == [ordinary, model, model]


@pytest.mark.parametrize(
    ("host", "place", "verdict"),
    [
        ("api.anthropic.com", "header:x-api-key", "allow"),
        ("m.test", "header:x-api-key", "allow"),
        ("api.anthropic.com", "body", "redact"),
        ("api.anthropic.com", "query:q", "deny"),
        ("api.openai.com", "header:x-api-key", "deny"),
        ("a.test", "header:x-api-key", "deny"),
    ],
)
def test_a_key_may_go_to_its_own_service_in_its_own_place(tmp_path, host, place, verdict):
    assert rules_with(tmp_path).http("POST", f"https://{host}/", key(place)).verdict == verdict


def test_redaction_names_all_that_is_to_be_replaced_and_nothing_else(tmp_path):
    card, leaked = finding(), key("body")
    decision = rules_with(tmp_path).http("POST", "https://m.test/", key("header:x-api-key"), card, leaked)
    assert set(decision.findings) == {card, leaked}


def test_what_cannot_be_replaced_is_denied(tmp_path):
    decision = rules_with(tmp_path).http(
        "POST", "https://m.test/", finding(replaceable=False, inside="a.csv")
    )
    assert decision.blocks
    assert "CREDIT_CARD in body (a.csv)" in decision.reason


def test_the_default_pack_counts_distinct_addresses(tmp_path):
    rules = Rules(tmp_path, "extends: [coding-agent]\nnetwork_policy: {allowed_domains: [a.test]}")
    addresses = [finding("EMAIL_ADDRESS", str(number), Category.PII) for number in range(10)]
    assert rules.allows("POST", "https://a.test/", *addresses[:9] * 3)
    assert "10 × EMAIL_ADDRESS" in rules.http("POST", "https://a.test/", *addresses).reason


def test_a_closed_host_is_named_before_the_content(tmp_path):
    assert (
        rules_with(tmp_path).http("POST", "https://b.test/", finding()).rule
        == "network_policy.allowed_domains"
    )


def test_no_priority_waives_a_content_check(tmp_path):
    rules = Rules(tmp_path, "policies: [{name: all, match: {host: a.test}, action: allow, priority: 99}]")
    assert rules.allows("POST", "https://a.test/")
    assert not rules.allows("POST", "https://a.test/", finding())


def test_unread_content_is_denied_unless_the_policy_says_otherwise(tmp_path):
    question = ("POST", "https://m.test/")
    assert rules_with(tmp_path, "action: allow").http(*question, unread=("encrypted",)).blocks
    lenient = rules_with(tmp_path, "uninspectable: allow")
    assert lenient.allows(*question, unread=("encrypted",))
    assert lenient.http(*question, finding(), unread=("encrypted",)).rewrites
