"""Which tests get which markers, by the fixtures that they use and by where they are."""

from fnmatch import fnmatchcase

_BY_FIXTURE = {"scope": "docker", "new_tag": "docker", "native": "docker", "cluster": "ray"}
# Each pattern is matched against the start of a test's id, from inside tests/.
_BY_ID = {
    "docker": [
        "containers/test_compose.py",
        "hosted/test_containers.py",
        "images/",
        "interop/test_containers.py",
        "snapshots/*native",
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
        "sandbox/test_screens.py",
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
        "sandbox/test_screens.py",
        "viewer/test_live.py",
    ],
    "ray": [
        "hosted/test_client.py",
        "hosted/test_local.py",
        "hosted/test_refusals.py::test_bad_flags",
        "providers/test_conformance.py::test_the_contract_on_ray",
    ],
    "long": [
        # These start the `hud` command again and again.
        "*/test_*command.py",
        "*/test_*guides.py",
        "*::test_the_command_line_",
        "agents/test_model_examples.py",
        "capabilities/test_tools_rollouts.py::test_the_game",
        "capabilities/test_workspace_rollouts.py::test_the_coding_example",
        "eval/test_after_agent.py::test_a_stored_job",
        "eval/test_cheats.py",
        "eval/test_data_sets.py::test_a_shuffle_follows",
        "eval/test_data_sets.py::test_each_command",
        "eval/test_data_sets.py::test_listing_reports",
        "eval/test_progress.py",
        "jobs/test_mixing.py",
        "jobs/test_reading.py",
        "jobs/test_released.py::test_hud_",
        "jobs/test_released.py::test_its_digests",
        "jobs/test_resume.py",
        "network/test_workspaces.py::test_tls",
        "providers/test_plugins.py::test_a_mistake",
        "snapshots/test_regrade.py",
        "providers/test_plugins.py::test_every_command",
        "test_docs.py::test_a_task_is_tried_by_hand",
        "test_docs.py::test_the_first_commands",
        "test_docs.py::test_the_guides_environments",
        "test_docs.py::test_the_stream_and_the_verifier",
        "test_examples.py",
        "training/test_stored.py",
        "viewer/",
        # These start many interpreters or sandboxes.
        "capabilities/test_workspace_limits.py",
        "capabilities/test_workspace_seeds.py",
        "capabilities/test_workspace_shell.py",
        "eval/test_fork_server.py",
        "eval/test_importing.py",
        "eval/test_placement.py",
        "graders/test_suite.py",
        "providers/test_conformance.py::TestTheContract",
        # These install packages.
        "capabilities/test_*_peers.py",
        "interop/",
        "test_packaging.py",
        # These wait out a timeout, or make a heavy load.
        "agents/test_bash.py::test_a_shell_that_",
        "agents/test_bash.py::test_earlier_background",
        "agents/test_failures.py::test_waiting_out_a_rate_limit",
        "agents/test_setup.py::test_500_requests",
        "agents/test_toolbox.py::test_a_tool_that_hangs",
        "agents/test_turns.py::test_a_model_goes_on_after",
        "capabilities/test_workspace_isolation.py::test_commands_that_stop_every_process",
        "capabilities/test_workspace_rollouts.py::test_nothing_is_left_after_sigkill",
        "capabilities/test_workspace_rollouts.py::test_the_wait_for_a_root",
        "client/test_client.py::test_a_connection_broken_*silence",
        "client/test_stalls.py",
        "eval/test_combinators.py::test_shared_replaces_",
        "eval/test_combinators.py::test_waiting_for_a_seat",
        "eval/test_outcomes.py::test_a_busy_grader",
        "eval/test_outcomes.py::test_a_grader_that_blocks",
        "eval/test_outcomes.py::test_a_process_stopped_or_killed",
        "eval/test_outcomes.py::test_a_template_that_blocks",
        "eval/test_outcomes.py::test_an_agent_is_charged",
        "eval/test_outcomes.py::test_an_agent_out_of_time",
        "eval/test_statistics.py::test_the_interval_covers",
        "eval/test_turns.py::test_the_grade_timeout",
        "graders/*::test_an_enormous_answer",
        "test_architecture.py::test_importing_every_module",
    ],
}


def markers_of(test):
    name = test.nodeid.removeprefix("tests/")
    by_id = {marker for marker, starts in _BY_ID.items() if any(fnmatchcase(name, f"{it}*") for it in starts)}
    return by_id | {_BY_FIXTURE[fixture] for fixture in test.fixturenames if fixture in _BY_FIXTURE}
