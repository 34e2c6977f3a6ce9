"""What a rule decides. Nothing here opens a connection."""

from ipaddress import ip_address

import pytest

from hud import RuntimeConfig, Task
from hud.environment.workspace import Workspace
from hud.protocol.network import Rule, is_public


@pytest.mark.parametrize(
    ("entry", "listed", "unlisted"),
    [
        ("PyPI.org.", ["pypi.org"], ["files.pypi.org", "notpypi.org", "pypi.org.example.org"]),
        ("*.example.org", ["a.example.org", "a.b.example.org"], ["example.org", "aexample.org"]),
        ("*.example.org", ["a_b.example.org"], ["a\0.example.org", "a b.example.org", "*.example.org"]),
        ("bücher.example", ["xn--bcher-kva.example"], ["bucher.example"]),
        ("10.1.0.0/16", ["10.1.2.3"], ["10.2.0.0", "ten.example", "::1"]),
        ("2001:db8::/32", ["2001:db8::1"], ["2001:db9::1"]),
        ("*.1", [], ["10.0.0.1"]),
        ("[::1]:80", ["::1"], ["127.0.0.1"]),
        ("example.org:443", [], ["example.org"]),
        ("*", ["example.org", "10.0.0.1"], []),
    ],
)
def test_an_entry_covers_only_its_hosts(entry, listed, unlisted):
    rule = Rule.allowing([entry])
    assert [host for host in listed + unlisted if rule.lists(host, 80)] == listed


@pytest.mark.parametrize(
    "address",
    [
        *("127.0.0.1", "127.9.9.9", "0.0.0.0", "10.0.0.1", "172.17.0.1", "192.168.1.1", "100.100.100.200"),
        *("169.254.169.254", "168.63.129.16", "224.0.0.1", "255.255.255.255", "198.18.0.1"),
        *("::", "::1", "fe80::1", "fd00:ec2::254", "fec0::1", "ff02::1", "::127.0.0.1"),
        *("::ffff:127.0.0.1", "::ffff:169.254.169.254", "64:ff9b::10.0.0.1", "2002:7f00:1::", "2001::1"),
    ],
)
def test_no_spelling_of_a_private_address_is_public(address):
    assert not is_public(ip_address(address))


@pytest.mark.parametrize("address", ["151.101.0.223", "2a04:4e42::223", "64:ff9b::151.101.0.223"])
def test_the_internets_addresses_are_public(address):
    assert is_public(ip_address(address))


def test_only_a_host_that_the_user_has_named_may_be_private():
    hosts = ["mirror.example", "10.0.0.0/8", "*"]
    users, tasks = Rule.allowing(hosts), Rule.allowing(hosts, is_trusted=False)
    asked = ["mirror.example", "10.0.0.1", "169.254.169.254", "other.example"]
    assert [users.opens_private(host, 80) for host in asked] == [True, True, False, False]
    assert not any(tasks.opens_private(host, 80) for host in asked)


@pytest.mark.parametrize(
    ("network", "cause"),
    [
        ("off", 'a network is "none", "public" or'),
        (False, "not False"),
        (["pypi.org"], 'or {"allow": '),
        ({"allowed": []}, "not {'allowed': "),
        ({"allow": "pypi.org"}, "are a list"),
        *(
            ({"allow": [it]}, "is not a host")
            for it in [
                "https://pypi.org",
                "pypi.org/simple",
                "",
                ".example.org",
                "a*.org",
                "*.",
                "a:0",
                "a, b",
                7,
            ]
        ),
    ],
)
def test_a_mistaken_rule_is_refused_by_name(network, cause):
    for key in ("network", "grading_network"):
        with pytest.raises(ValueError, match=cause):
            RuntimeConfig(**{key: network})


def test_a_workspaces_list_is_checked_as_it_is_declared():
    with pytest.raises(ValueError, match="are a list"):
        Workspace(allowed_hosts="pypi.org")


def test_a_rule_is_stored_as_it_was_written():
    config = {"network": {"allow": ["*.Example.org"]}, "grading_network": "public"}
    row = Task(env="e", id="t", runtime_config=config).model_dump(mode="json", exclude_none=True)
    assert row["runtime_config"] == config
