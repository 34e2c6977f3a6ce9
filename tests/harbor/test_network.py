"""A task's network, tried only against a server in a container of the test's own."""

# ruff: noqa: F811

import pytest

from hud import Taskset
from hud.eval import OracleAgent
from tests.containers.engines import scope  # noqa: F401
from tests.harbor.tasks import GET, SIDECAR, Sample, passes_if, script
from tests.network.servers import CLOSED, LISTED, OPEN, PROBE, outside_server, refused

pytestmark = pytest.mark.timeout(600)
slow = pytest.mark.slow

NONE, PUBLIC = 'network_mode = "no-network"', 'network_mode = "public"'
LIST = 'network_mode = "allowlist"\nallowed_hosts = ["ADDRESS"]'


async def probed(folder, toml, address, config=None, first="true", files=None):
    """Give what the solution's probe and the tests' printed, and the run."""
    probe = f"{first} >/dev/null && python3 /solution/probe.py {address}"
    capabilities = "$((0x$(awk '/CapPrm/ {print $2}' /proc/self/status) >> 12 & 1))"
    # With NET_ADMIN, either could remove the rules.
    probe = f"test {capabilities} = 0 && {probe}"
    sample = Sample(
        f"{probe}; sleep 600 >/dev/null 2>&1 &",
        script(f"{probe.replace('/solution', '/tests')} > /logs/verifier/reward.txt"),
        toml.replace("ADDRESS", address),
        files={"solution/probe.py": PROBE, "tests/probe.py": PROBE, **(files or {})},
    )
    (row,) = Taskset.from_file(sample.write(folder))
    row.runtime_config = config
    (run,) = (await row.run(OracleAgent())).runs
    assert run.error is None
    return (int(run.trace.content), run.reward), run


@pytest.mark.parametrize(
    ("toml", "ways"),
    [
        (f"allow_internet = false\n[verifier]\n{PUBLIC}", (CLOSED, OPEN)),
        pytest.param(f"[verifier]\n{NONE}", (OPEN, CLOSED), marks=slow),
        pytest.param(f"[agent]\n{NONE}", (CLOSED, OPEN), marks=slow),
        pytest.param(f'{NONE}\n[verifier]\nenvironment_mode = "separate"', (CLOSED, CLOSED), marks=slow),
    ],
)
async def test_each_phase_has_its_own_network(toml, ways, scope, tmp_path):
    async with outside_server(scope) as outside:
        assert (await probed(tmp_path, toml, outside.address))[0] == ways


async def test_a_tasks_list_opens_a_public_address(scope, tmp_path):
    async with outside_server(scope, looks_public=True) as outside:
        ways, run = await probed(tmp_path, f"[agent]\n{LIST}\n[verifier]\n{NONE}", outside.address)
    assert ways == (LISTED, CLOSED)
    assert ("grading", f"{outside.address}:80") in refused(run)


async def test_only_the_users_list_opens_a_private_address(scope, tmp_path):
    async with outside_server(scope) as outside:
        ways, run = await probed(tmp_path / "own", LIST, outside.address)
        assert ways == (CLOSED, CLOSED)
        assert "not a public one" in str(run.refused_connections)
        config = {"network": {"allow": [outside.address]}}
        assert (await probed(tmp_path / "users", NONE, outside.address, config))[0] == (LISTED, LISTED)


@slow
@pytest.mark.parametrize("left", ["true", "sleep 600 >/dev/null 2>&1 &"])
async def test_a_closed_port_of_the_containers_own_is_closed_as_with_no_proxy(left, scope, tmp_path):
    fetch = "python3 -c 'import sys, urllib.request as it; it.urlopen(sys.argv[1])'"
    refuses = f"{fetch} http://$it:8000 2>&1 | grep -q 'Connection refused'"
    test = passes_if(f"(for it in $(hostname) $(hostname -i); do {refuses} || exit; done)")
    (row,) = Taskset.from_file(Sample(left, test, 'network_mode = "allowlist"').write(tmp_path))
    (run,) = (await row.run(OracleAgent())).runs
    assert (run.reward, run.refused_connections) == (1, [])


@slow
async def test_sidecars_are_reached_under_any_rule_and_keep_it(scope, tmp_path):
    compose = SIDECAR.replace("echo hello >", "python3 /probe.py ADDRESS >")
    compose += "        volumes: [./probe.py:/probe.py]\n"
    async with outside_server(scope, looks_public=True) as outside:
        files = {"environment/docker-compose.yaml": compose.replace("ADDRESS", outside.address)}
        files["environment/probe.py"] = PROBE
        first = f"test $({GET.format('web:8000/page')}) = {LISTED}"
        ways, _ = await probed(tmp_path, f"{LIST}\n[verifier]\n{NONE}", outside.address, None, first, files)
    assert ways == (LISTED, CLOSED)
