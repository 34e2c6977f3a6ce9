"""The table of container options: each one's flag, Compose key, field in the Engine API, and parsers."""

from collections.abc import Callable
from typing import Any, NamedTuple

from hud.eval.docker.options import flags, settings, values


class Option(NamedTuple):
    """One option of a container. A name is empty where `docker run` or Compose can't set it.

    Attributes:
        flags: The flag, and then its other spellings.
        keys: The key of a service, and then any under `deploy.resources` that sets the same field.
        field: The path in the request to create a container, where a leading dot stands for `HostConfig`.
            With none, `from_flag` returns the request's own fields.
        from_flag: Turns the flag's text into the field's value. Lists and mappings add up over repeats.
        from_key: Turns the key's value into the field's value.
        is_switch: Whether the flag alone means "true", so that the next word is not its value.
        refusal: Why the flag is refused, if it is.
    """

    flags: str
    keys: str = ""
    field: str = ""
    from_flag: Callable[[str], Any] = str
    from_key: Callable[[Any], Any] = values.text
    is_switch: bool = False
    refusal: str = ""


OPTIONS = [
    Option("--add-host", "extra_hosts", ".ExtraHosts", flags.host, settings.hosts),
    Option("--cap-add", "cap_add", ".CapAdd", flags.item, values.texts),
    Option("--cap-drop", "cap_drop", ".CapDrop", flags.item, values.texts),
    Option("--cgroup-parent", "", ".CgroupParent"),
    Option("--cgroupns", "", ".CgroupnsMode"),
    Option("--cpu-shares -c", "cpu_shares", ".CpuShares", int, values.integer),
    Option("--cpus", "cpus limits.cpus", ".NanoCpus", flags.cpus, values.billionths),
    Option("--cpuset-cpus", "cpuset", ".CpusetCpus"),
    Option("--detach -d", from_flag=flags.only("true"), is_switch=True),
    Option("--device", "devices", ".Devices", flags.device, settings.devices),
    Option("--dns", "dns", ".Dns", flags.item, values.texts),
    Option("--dns-option --dns-opt", "dns_opt", ".DnsOptions", flags.item, values.texts),
    Option("--dns-search", "dns_search", ".DnsSearch", flags.item, values.texts),
    Option("--entrypoint", "entrypoint", "Entrypoint", flags.item, settings.entrypoint),
    Option("--env -e", from_flag=flags.variable),
    Option("--env-file", "", "EnvFromFiles", flags.variables_file),
    Option("--gpus", "gpus reservations.devices", ".DeviceRequests", flags.gpus, settings.gpus),
    Option("--group-add", "group_add", ".GroupAdd", flags.item, values.texts),
    Option("--hostname -h", "hostname", "Hostname"),
    Option("--init", "init", ".Init", flags.truth, values.flag, is_switch=True),
    Option(
        "--interactive -i",
        "stdin_open",
        "OpenStdin",
        from_key=values.flag,
        refusal="nobody types into a rollout's container",
    ),
    Option("--ipc", "", ".IpcMode"),
    Option("--label -l", "labels", "Labels", flags.pair, settings.labels),
    Option("--log-driver", "", ".LogConfig.Type"),
    Option("--log-opt", "", ".LogConfig.Config", flags.pair),
    Option("--memory -m", "mem_limit limits.memory", ".Memory", flags.size, values.size),
    Option(
        "--memory-reservation",
        "mem_reservation reservations.memory",
        ".MemoryReservation",
        flags.size,
        values.size,
    ),
    Option("--memory-swap", "memswap_limit", ".MemorySwap", flags.size, values.size),
    Option("--mount", "", ".Mounts", flags.mount),
    Option("--name", refusal="each rollout's container needs a name of its own; use --label"),
    Option("--network --net", "", ".NetworkMode", flags.network),
    Option("--no-healthcheck", "healthcheck", "Healthcheck", flags.no_check, settings.check, is_switch=True),
    Option("--pids-limit", "pids_limit limits.pids", ".PidsLimit", int, values.integer),
    Option("--platform", "", "Platform"),
    Option("--privileged", "privileged", ".Privileged", flags.truth, values.flag, is_switch=True),
    Option("--publish -p", from_flag=flags.publish),
    Option("--publish-all -P", refusal="it would open the control port to other machines"),
    Option("--pull", from_flag=flags.only("missing")),
    Option("--read-only", "read_only", ".ReadonlyRootfs", flags.truth, values.flag, is_switch=True),
    Option("--restart", refusal="a container ends with its rollout"),
    Option("--rm", from_flag=flags.only("true"), is_switch=True),
    Option("--runtime", "runtime", ".Runtime"),
    Option("--security-opt", "", "HostConfig", flags.security_option),
    Option("--shm-size", "shm_size", ".ShmSize", flags.size, values.size),
    Option("--storage-opt", "", ".StorageOpt", flags.pair),
    Option("--sysctl", "sysctls", ".Sysctls", flags.pair, settings.labels),
    Option("--tmpfs", "tmpfs", ".Tmpfs", flags.tmpfs, settings.tmpfs),
    Option("--tty -t", "tty", "Tty", from_key=values.flag, refusal="a rollout's container has no terminal"),
    Option("--ulimit", "ulimits", ".Ulimits", flags.ulimit, settings.ulimits),
    Option("--user -u", "user", "User"),
    Option("--userns", "", ".UsernsMode"),
    Option("--volume -v", from_flag=flags.volume),
    Option("--volumes-from", "", ".VolumesFrom", flags.item),
    Option("--workdir -w", "working_dir", "WorkingDir"),
    Option("", "command", "Cmd", from_key=values.words),
    Option("", "domainname", "Domainname"),
    Option("", "security_opt", ".SecurityOpt", from_key=settings.security_options),
    Option("", "stop_grace_period", "StopTimeout", from_key=settings.whole_seconds),
    Option("", "stop_signal", "StopSignal"),
]
BY_FLAG = {flag: option for option in OPTIONS for flag in option.flags.split()}
BY_KEY = {key: option for option in OPTIONS for key in option.keys.split()}
