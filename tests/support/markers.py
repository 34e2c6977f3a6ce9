"""Which tests get which markers, by the fixtures that they use and by where they are."""

from fnmatch import fnmatchcase

_BY_FIXTURE = {"scope": "docker", "new_tag": "docker", "cluster": "ray"}
# Each pattern is matched against the start of a test's id, from inside tests/.
_BY_ID = {
    "docker": [
        "containers/test_compose.py",
        "hosted/test_containers.py",
        "images/",
        "interop/test_containers.py",
    ],
    "browser": [
        "agents/test_browser_tool.py",
        "agents/test_model_examples.py::test_form",
        "capabilities/test_browser.py",
        "capabilities/test_browser_on_desktop.py",
        "capabilities/test_browser_pages.py",
        "capabilities/test_browser_settling.py",
        "capabilities/test_screen_guides.py",
        "gyms/test_browser_steps.py",
        "viewer/test_live.py",
        "viewer/test_pages.py",
    ],
    "desktop": [
        "agents/test_computer_tool.py",
        "agents/test_model_examples.py::test_desktop",
        "capabilities/test_browser_on_desktop.py",
        "capabilities/test_desktop.py",
        "capabilities/test_rfb.py",
        "capabilities/test_screen_guides.py",
        "viewer/test_live.py",
    ],
    "ray": [
        "hosted/test_client.py",
        "hosted/test_local.py",
        "hosted/test_refusals.py::test_bad_flags",
    ],
    "long": [
        # These start the `hud` command again and again.
        "*/test_*command.py",
        "*/test_*guides.py",
        "agents/test_model_examples.py",
        "capabilities/test_tools_rollouts.py::test_the_game",
        "capabilities/test_workspace_rollouts.py::test_the_coding_example",
        "jobs/test_budget.py::test_the_command_line",
        "jobs/test_mixing.py",
        "jobs/test_reading.py",
        "jobs/test_resume.py",
        "test_docs.py::test_a_task_is_tried_by_hand",
        "test_docs.py::test_the_stream_and_the_verifier",
        "test_examples.py",
        "training/test_stored.py",
        "viewer/",
        # These install packages.
        "capabilities/test_*_peers.py",
        "interop/",
        "test_packaging.py",
        # These wait out a timeout, or make a heavy load.
        "agents/test_setup.py::test_500_requests",
        "agents/test_toolbox.py::test_a_tool_that_hangs",
        "client/test_client.py::test_a_connection_broken_*silence",
        "eval/test_combinators.py::test_shared_replaces_",
        "eval/test_outcomes.py::test_a_busy_grader",
        "eval/test_outcomes.py::test_a_process_stopped_or_killed",
    ],
}


def markers_of(test):
    name = test.nodeid.removeprefix("tests/")
    by_id = {marker for marker, starts in _BY_ID.items() if any(fnmatchcase(name, f"{it}*") for it in starts)}
    return by_id | {_BY_FIXTURE[fixture] for fixture in test.fixturenames if fixture in _BY_FIXTURE}
