"""A task's network, tried only against a server in a container of the test's own."""

import json

import pytest

from hud import Taskset
from hud.eval import OracleAgent
from tests.containers.engines import scope  # noqa: F401
from tests.harbor.tasks import Sample, script
from tests.support.engine import base_image
from tests.support.waiting import eventually

pytestmark = pytest.mark.timeout(600)

SERVER = """
import socket
tcp, udp = socket.create_server(("", 7000)), socket.socket(type=socket.SOCK_DGRAM)
udp.bind(("", 7000))
print("ready", flush=True)
while True:
    udp.sendto(*udp.recvfrom(9))
"""
# It prints how many of its ways reach the server, and fails if its own loopback doesn't work.
PROBE = """
import contextlib, itertools, socket, sys
socket.create_connection((own := socket.create_server(("127.0.0.1", 0))).getsockname())
ways = 0
for kind, port in itertools.product([socket.SOCK_STREAM, socket.SOCK_DGRAM], [0, 65535]):
    with contextlib.suppress(OSError), socket.socket(type=kind) as it:
        it.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        it.settimeout(5)
        port and it.bind(("", port))
        it.connect((sys.argv[1], 7000))
        ways += it.send(b"x") and (kind == socket.SOCK_STREAM or it.recv(1) == b"x")
print(ways)
"""
NONE, PUBLIC = 'network_mode = "no-network"', 'network_mode = "public"'


@pytest.fixture
async def address(scope):  # noqa: F811
    name = scope.docker("run", "--detach", base_image(), "python3", "-c", SERVER).strip()
    try:
        await eventually(lambda: "ready" in scope.docker("logs", name))
        yield json.loads(scope.docker("inspect", name))[0]["NetworkSettings"]["Networks"]["bridge"][
            "IPAddress"
        ]
    finally:
        scope.docker("rm", "--force", name)


@pytest.mark.parametrize(
    ("toml", "ways"),
    [
        (f"allow_internet = false\n[verifier]\n{PUBLIC}", (0, 3)),
        pytest.param(f"[verifier]\n{NONE}", (3, 0), marks=pytest.mark.slow),
        pytest.param(f"[agent]\n{NONE}", (0, 3), marks=pytest.mark.slow),
        pytest.param(f'{NONE}\n[verifier]\nenvironment_mode = "separate"', (0, 0), marks=pytest.mark.slow),
    ],
)
async def test_each_phase_has_its_own_network(toml, ways, address, tmp_path):
    probe = f"python3 /srv/probe.py {address}"
    sample = Sample(
        f"{probe} && grep CapPrm /proc/self/status; sleep 600 >/dev/null 2>&1 &",
        script(f"{probe} > /logs/verifier/reward.txt"),
        f'workdir = "/srv"\n{toml}',
        files={"environment/probe.py": PROBE},
    )
    (run,) = (await Taskset.from_file(sample.write(tmp_path / "task")).run(OracleAgent())).runs
    agents, _, capabilities = run.trace.content.split()
    assert (int(agents), run.reward) == ways, run.error
    assert not int(capabilities, 16) & 1 << 12  # With NET_ADMIN, it could remove the rules.
