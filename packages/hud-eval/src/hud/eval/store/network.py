"""Jobs on a network file system, where SQLite's write-ahead log is safe only within one machine."""

from functools import cache
from pathlib import Path

import psutil

_NETWORK_TYPES = {
    *("nfs", "nfs4", "cifs", "smb3", "smbfs", "afpfs", "afs", "webdav"),
    *("beegfs", "ceph", "glusterfs", "gpfs", "juicefs", "lustre", "panfs", "wekafs"),
    *("ceph-fuse", "gcsfuse", "rclone", "s3fs", "sshfs"),
}


def network_type(folder: Path) -> str | None:
    """Return the type of the folder's file system, such as `nfs4`, if that is a network one."""
    try:
        path, mounts = folder.resolve(), _mounts(folder.stat().st_dev)
    except OSError:
        return None
    kind = next((mounts[it] for it in map(str, (path, *path.parents)) if it in mounts), None)
    return kind if kind in _NETWORK_TYPES else None


@cache
def _mounts(device: int) -> dict[str, str]:
    """The type at each mount point. It is read again for each new device, which may be newly mounted."""
    return {it.mountpoint: it.fstype.removeprefix("fuse.") for it in psutil.disk_partitions(all=True)}
