"""Reading Compose documents, which needs no engine."""

import json
import re
import textwrap

import pytest

from hud import ComposeProject, RuntimeConfig, Task, Taskset
from hud.eval.docker.compose.document import read_document
from hud.eval.docker.options.values import ComposeError
from tests.support.programs import ROOT


@pytest.fixture
def read(write):
    def read(text):
        return read_document(ComposeProject(document=write("compose.yaml", text)))

    return read


def main(text):
    return "services:\n  main:\n    image: app\n" + textwrap.indent(textwrap.dedent(text), "    ")


def test_scalars_stay_as_they_were_written(read):
    document = read(main("environment: {A: 1.10, B: no, C: 22:22, D: 010, E: 2024-01-01, F: ''}"))
    assert list(document.services["main"].environment.values()) == [
        "1.10",
        "no",
        "22:22",
        "010",
        "2024-01-01",
        "",
    ]


def test_variables_come_from_the_project_and_never_from_the_host(read, write, monkeypatch):
    monkeypatch.setenv("API_KEY", "the host's")
    write(
        ".env",
        "# A comment\nexport TAG=3 # Another\nEMPTY=\nRAW='$TAG # x'\nQUOTED=\"${TAG}\\n\\$x\"\nHASH=a#b",
    )
    write("app.env", 'FROM_FILE=v$TAG\nPLAIN=loses\nLINES="one\ntwo"\n')
    document = read(
        main("""
            env_file: [app.env, {path: absent.env, required: false}]
            environment:
              - PLAIN=$TAG-${TAG}
              - DEFAULTS=${EMPTY:-a}${EMPTY-b}${API_KEY:-${TAG:+c}}${API_KEY+d}
              - DOLLARS=$$TAG 5$ $(date)
              - RAW
              - QUOTED
              - HASH
        """)
    )
    assert document.services["main"].environment == {
        "FROM_FILE": "v3",
        "LINES": "one\ntwo",
        "PLAIN": "3-3",
        "DEFAULTS": "ac",
        "DOLLARS": "$TAG 5$ $(date)",
        "RAW": "$TAG # x",
        "QUOTED": "3\n$x",
        "HASH": "a#b",
    }
    assert read(main("environment: [API_KEY]")).services["main"].environment == {}
    with pytest.raises(ComposeError, match=r"API_KEY is not set in the project's \.env"):
        read(main("command: echo $API_KEY"))


def test_settings_reach_the_engines_request(read):
    service = read("""
        x-limits: &limits
          shm_size: 1.5gb
          deploy:
            resources: {limits: {cpus: 0.5, memory: 64M}, reservations: {cpus: 0.25, devices: [{count: 2}]}}
        services:
          main:
            <<: *limits
            image: app
            command: sh -c 'echo "a b"'
            ulimits: {nofile: {soft: 1, hard: 2}}
            extra_hosts: ["a=10.0.0.1"]
            devices: ["/dev/fuse:rw"]
            healthcheck: {test: "true", interval: 1m30s, timeout: 500ms, retries: 2}
    """).services["main"]
    assert service.container == {
        "Cmd": ["sh", "-c", 'echo "a b"'],
        "Healthcheck": {"Test": ["CMD-SHELL", "true"], "Interval": 90e9, "Timeout": 5e8, "Retries": 2},
    }
    assert service.host.pop("DeviceRequests")[0].items() >= {"Count": 2, "Capabilities": [["gpu"]]}.items()
    assert service.host == {
        "ShmSize": 1.5 * 2**30,
        "NanoCpus": 5e8,
        "Memory": 64 * 2**20,
        "Devices": [{"PathOnHost": "/dev/fuse", "PathInContainer": "/dev/fuse", "CgroupPermissions": "rw"}],
        "ExtraHosts": ["a:10.0.0.1"],
        "Ulimits": [{"Name": "nofile", "Soft": 1, "Hard": 2}],
    }


def test_a_service_with_a_profile_runs_only_when_it_is_needed(read):
    document = read("""
        services:
          main: {image: app, depends_on: [db]}
          db: {image: db, profiles: [data]}
          debugger: {image: tools, profiles: [debug], pid: host}
    """)
    assert list(document.services) == ["db", "main"]


@pytest.mark.parametrize(("profiles", "services"), [("", ["main"]), ("other, data", ["db", "main"])])
def test_a_service_that_is_not_required_is_awaited_only_if_it_runs_anyway(read, write, profiles, services):
    write(".env", f"COMPOSE_PROFILES={profiles}")
    document = read("""
        services:
          main: {image: app, depends_on: {db: {required: false}, absent: {required: false}}}
          db: {image: db, profiles: [data]}
    """)
    assert list(document.services) == services


def test_a_name_may_begin_as_an_extension_does(read, write):
    write(".env", "TAG=3")
    document = read("""
        x-unused: $UNSET
        services:
          main: {image: app, environment: {x-version: $TAG}}
          x-server: {image: "xorg:$TAG"}
        volumes: {data: {external: False}}
    """)
    assert document.services["main"].environment == {"x-version": "3"}
    assert document.services["x-server"].image == "xorg:3"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("services: {app: {image: a}}", "must be named 'main'; it has: app"),
        ("", "no services"),
        ("- a", "expected a mapping, not a list"),
        ("services:\n  main: {image: a}\n  main: {image: b}", r"compose.yaml:3: .*'main' is given twice"),
        ("services:\n\tmain: 1", "compose.yaml:2: bad YAML"),
        ("services: &a {main: *a}", "an alias holds itself"),
        ("include: [other.yaml]\n" + main(""), "include: this key is not supported"),
        ("services: {main: {command: x}}", "services.main: it needs an image or a build"),
        (main("enviroment: {}"), "services.main.enviroment: .*did you mean 'environment'"),
        (main("extends: base"), "services.main.extends: this key is not supported"),
        (main("network_mode: host"), "network_mode: 'host' would be shared by all rollouts"),
        (main("network_mode: none"), "the host could not reach"),
        (main("") + "networks: {default: {internal: true}}", "the host could not reach"),
        (main("") + "networks: {default: {external: true}}", "networks.default.external: it would be shared"),
        (main("") + "networks: {default: {ipam: {}}}", "networks.default.ipam: this key is not supported"),
        (main("") + "volumes: {data: {external: true}}", "volumes.data.external: it would be shared"),
        (main("volumes: ['data:/data']"), "the volume 'data' is not declared"),
        (main("volumes: [{type: bind, source: ./absent, target: /data}]"), "absent doesn't exist"),
        (main("depends_on: [mian]"), "no service 'mian'; did you mean 'main'"),
        (
            main("links: ['new:db']") + "\n  new: {image: a}\n  db: {image: a}",
            "services.main.links: 'db' would name both 'db' and 'new'",
        ),
        (main("depends_on: [main]"), "wait for each other"),
        (main("deploy: {replicas: 2}"), "deploy.replicas: '2' is not supported"),
        (main("healthcheck: {interval: 5}"), "healthcheck.interval: expected a duration"),
        (main("build: ."), "there is no Dockerfile"),
        (main("command: ${A:?set it}"), "must set A: set it"),
        (main("command: ${A/x/y}"), "not a form that Compose has"),
    ],
)
def test_what_is_wrong_or_not_honoured_is_refused_by_name(read, text, complaint):
    with pytest.raises(ComposeError, match=complaint):
        read(text)


def test_a_path_in_a_task_file_is_relative_to_that_file(write, tmp_path):
    row = {"env": "e", "id": "t", "runtime_config": {"compose": {"document": "stack/compose.yaml"}}}
    taskset = Taskset.from_file(write("project/tasks.jsonl", json.dumps(row)))
    [task] = taskset
    assert task.runtime_config.compose.document == tmp_path / "project/stack/compose.yaml"
    taskset.to_file(tmp_path / "copy.jsonl")
    saved = json.loads((tmp_path / "copy.jsonl").read_text())
    assert saved["runtime_config"]["compose"] == {"document": "project/stack/compose.yaml"}


def test_a_row_that_the_original_sdk_saved_holds_the_documents_content():
    service = {"image": "db", "environment": {}, "expose": [], "ports": [{"target": 5432}], "volumes": []}
    project = {"document": {"services": {"main": service}, "networks": {}}, "service_access": None}
    task = Task.model_validate({"env": "e", "id": "t", "runtime_config": {"compose": project}})
    assert read_document(task.runtime_config.compose).services["main"].image == "db"
    with pytest.raises(ValueError, match="service_access is not provided"):
        RuntimeConfig(compose=project | {"service_access": True})


def test_the_guides_project_and_row_are_those_of_the_ledger():
    samples = dict(
        re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/guides/containers.md").read_text(), re.DOTALL)
    )
    assert samples["yaml"] == (ROOT / "examples/ledger/compose.yaml").read_text()
    assert samples["json"] in (ROOT / "examples/ledger/tasks.jsonl").read_text()
