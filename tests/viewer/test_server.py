"""`hud view`: its command line, and whom it answers."""

import json
import shutil
import signal
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import psutil
import pytest
from websockets import InvalidStatus
from websockets.sync.client import connect

from tests.jobs.support import refusal
from tests.support.programs import HUD, hud, run
from tests.support.waiting import eventually
from tests.viewer import scenes
from tests.viewer.support import viewing


async def test_it_needs_its_token_its_own_name_and_its_own_origin(viewer):
    job = await scenes.clicking_job(1)
    (blob,) = job.path.glob("blobs/*/*")
    one = f"/jobs/{job.id}"
    for path in (
        "/jobs",
        "/folder",
        one,
        f"{one}/grid",
        f"{one}/rollouts/1/live",
        f"{one}/blobs/{blob.name}",
    ):
        assert viewer.request(viewer.api(path))[0] == 200
        assert viewer.request(f"/api{path}", {"Authorization": f"Bearer {viewer.token}"})[0] == 200
        for query in ("", "?token=", f"?token={viewer.token[:-1]}", "?token=%C3%A9"):
            assert viewer.request(f"/api{path}{query}")[0] == 401
    for path in ("/", "/static/main.js", viewer.api("/jobs")):
        assert viewer.request(path, {"Host": f"localhost:{viewer.port}"})[0] == 200
        assert viewer.request(path, {"Origin": viewer.origin})[0] == 200
        for host in ("rebound.test", f"127.0.0.1.rebound.test:{viewer.port}"):
            assert viewer.request(path, {"Host": host})[0] == 403
        for origin in ("http://other.test", "null", "http://127.0.0.1"):
            assert viewer.request(path, {"Origin": origin})[0] == 403
    assert viewer.request(viewer.api(one), method="DELETE")[0] == 405

    def open_socket(path, host=f"127.0.0.1:{viewer.port}", origin=viewer.origin):
        with socket.create_connection(("127.0.0.1", viewer.port)) as sock:
            try:
                with connect(f"ws://{host}{path}", sock=sock, origin=origin):
                    return 101
            except InvalidStatus as error:
                return error.response.status_code

    desktop = f"{one}/rollouts/1/desktop"
    assert open_socket(viewer.api(desktop)) == 101
    assert open_socket(f"/api{desktop}") == 403
    assert open_socket(viewer.api(desktop), origin="http://other.test") == 403
    assert open_socket(viewer.api(desktop), "rebound.test", "http://rebound.test") == 403


async def test_it_binds_loopback_and_sends_a_strict_policy(viewer):
    (server,) = psutil.Process().children()
    listening = [it.laddr for it in server.net_connections() if it.status == psutil.CONN_LISTEN]
    assert listening == [("127.0.0.1", viewer.port)]
    for path in ("/", "/api/jobs", viewer.api("/jobs"), "/static/icon.svg"):
        headers = viewer.request(path)[1]
        policy = dict(it.split(" ", 1) for it in headers["Content-Security-Policy"].split("; "))
        assert (policy["default-src"], policy["script-src"]) == ("'none'", "'self'")
        assert "unsafe" not in str(policy) and headers["X-Content-Type-Options"] == "nosniff"
        assert "Set-Cookie" not in headers


async def test_it_serves_no_file_outside_the_jobs(viewer, jobs, tmp_path):
    async def wordy(run):
        run.trace.content = "<script>alert(1)</script> " * 2000 + "1"

    job = await scenes.run("wordy", scenes.repairs, scenes.repair_rows()[:1], wordy)
    (blob,) = job.path.glob("blobs/*/*")
    path = viewer.api(f"/jobs/{job.id}/blobs/{blob.name}")
    assert viewer.request(path)[1].get_content_type() == "text/plain"

    (secret := tmp_path / "secret").write_text("not a job's")
    shutil.copytree(job.path, tmp_path / "elsewhere")
    blob.unlink()
    blob.symlink_to(secret)
    assert viewer.request(path)[0] == 404
    assert "not a job's" not in json.dumps(await viewer.get(f"/jobs/{job.id}/rollouts/1"))
    outside = f"..%2F{tmp_path.name}%2F"
    for path in (f"/jobs/{outside}elsewhere", "/jobs/..", f"/jobs/{job.id}/blobs/..%2F{outside}secret"):
        assert viewer.request(viewer.api(path))[0] == 404
    for path in ("/static/../server.py", "/static/%2e%2e/server.py", f"/static/{secret}"):
        assert viewer.request(path)[0] == 404


async def test_a_job_is_named_as_for_other_commands(jobs, tmp_path):
    inside = await scenes.clicking_job(0)
    outside = await scenes.clicking_job(0, store=tmp_path / "mine" / "Thursday's #1")
    for name, job in ((inside.id[:8], inside), ("latest", inside), (outside.path, outside)):
        with viewing(name) as viewer:
            assert (await viewer.get(urlsplit(viewer.url).fragment))["job_id"] == job.id
    with viewing(tmp_path / "mine") as viewer:
        assert [it["job_id"] for it in await viewer.get("/jobs")] == [outside.id]
    assert "no job 'nonesuch'" in refusal(hud("view", "nonesuch", "--no-open"))


def test_a_port_that_is_taken_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port}: Address already in use" in refusal(hud("view", "--port", port, "--no-open"))
    with viewing("--port", port) as viewer:
        assert viewer.port == port


@pytest.mark.parametrize("missing", ["uvicorn", "websockets"])
def test_without_the_extra_it_says_what_to_install(missing):
    script = (
        f"import sys; sys.modules[{missing!r}] = None; from hud.cli import main; main(['view', '--no-open'])"
    )
    message = refusal(run(sys.executable, "-c", script))
    assert f"needs {missing}" in message and "pip install" in message and "'uvicorn>=" in message


async def test_it_opens_the_browser_and_ends_at_an_interrupt(write, tmp_path, monkeypatch):
    opener = write(
        "browser", f'#!/bin/sh\necho "$1" > {tmp_path}/next && mv {tmp_path}/next {tmp_path}/opened\n'
    )
    opener.chmod(0o755)
    monkeypatch.setenv("BROWSER", str(opener))
    with subprocess.Popen(
        [*HUD, "view"], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            url = process.stdout.readline()
            await eventually((tmp_path / "opened").exists)
            assert (tmp_path / "opened").read_text() == url
            process.send_signal(signal.SIGINT)
            assert "Traceback" not in process.communicate(timeout=30)[1] and process.returncode == 130
        finally:
            if process.returncode is None:
                process.kill()
