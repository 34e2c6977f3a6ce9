"""SFTP version 3 (draft-ietf-secsh-filexfer-02), on standard input and output.

It runs as a command does, in the sandbox and as the shell's user. The kernel resolves every path, so there
are no checks here for a symbolic link to race with.
"""
# Paths are bytes here, and pathlib is slow to import.
# ruff: noqa: PTH101, PTH102, PTH104, PTH106, PTH108, PTH115, PTH116, PTH211

import errno
import os
import stat
import struct
import time
from collections.abc import Callable
from itertools import islice

_MAX_PACKET = 8 * 1024 * 1024
_MAX_READ = 4 * 1024 * 1024

_INIT, _VERSION, _STATUS, _HANDLE, _DATA, _NAME, _ATTRS = 1, 2, 101, 102, 103, 104, 105
_OK, _EOF, _NO_SUCH_FILE, _DENIED, _FAILURE, _BAD_MESSAGE, _UNSUPPORTED = 0, 1, 2, 3, 4, 5, 8
_SIZE, _OWNER, _MODE, _TIMES = 1, 2, 4, 8
_OPEN_FLAGS = {4: os.O_APPEND, 8: os.O_CREAT, 16: os.O_TRUNC, 32: os.O_EXCL}
_STATUSES = {
    **dict.fromkeys([errno.ENOENT, errno.ENOTDIR, errno.ELOOP], _NO_SUCH_FILE),
    **dict.fromkeys([errno.EACCES, errno.EPERM, errno.EROFS], _DENIED),
    errno.ENOSYS: _UNSUPPORTED,
}

Reply = tuple[int, bytes]


def serve(client_version: str) -> None:
    server = _Server(client_version)
    with open(0, "rb") as source, open(1, "wb") as sink:
        while 0 < (size := int.from_bytes(source.read(4))) <= _MAX_PACKET:
            if len(packet := source.read(size)) < size:
                return
            sink.write(_string(server.answer(packet)))
            sink.flush()


class _Fields:
    def __init__(self, data: bytes) -> None:
        self._data, self._offset = data, 0

    def take(self, layout: str) -> tuple[int, ...]:
        values = struct.unpack_from(f">{layout}", self._data, self._offset)
        self._offset += struct.calcsize(f">{layout}")
        return values

    def string(self) -> bytes:
        (size,) = self.take("I")
        self.take(f"{size}x")
        return self._data[self._offset - size : self._offset]

    def attributes(self) -> dict[int, tuple[int, ...]]:
        (flags,) = self.take("I")
        layouts = {_SIZE: "Q", _OWNER: "II", _MODE: "I", _TIMES: "II"}
        return {flag: self.take(layout) for flag, layout in layouts.items() if flags & flag}


class _Server:
    def __init__(self, client_version: str) -> None:
        # OpenSSH swapped the draft's arguments, and so does nearly every other client.
        self._is_link_first = "AsyncSSH" in client_version
        self._files: dict[bytes, int] = {}
        self._folders: dict[bytes, os._ScandirIterator[bytes]] = {}
        self._handles = 0
        self._extensions: dict[bytes, Callable[[_Fields], None]] = {
            b"posix-rename@openssh.com": lambda fields: os.rename(fields.string(), fields.string()),
            b"hardlink@openssh.com": lambda fields: os.link(fields.string(), fields.string()),
            b"fsync@openssh.com": lambda fields: os.fsync(self._file(fields)),
        }
        self._requests: dict[int, Callable[[_Fields], Reply | None]] = {
            3: self._open,
            4: self._close,
            5: self._read,
            6: self._write,
            7: lambda fields: (_ATTRS, _attributes(os.lstat(fields.string()))),
            8: lambda fields: (_ATTRS, _attributes(os.fstat(self._file(fields)))),
            9: lambda fields: _set_attributes(fields.string(), fields.attributes()),
            10: lambda fields: _set_attributes(self._file(fields), fields.attributes()),
            11: self._open_folder,
            12: self._read_folder,
            13: lambda fields: os.unlink(fields.string()),
            14: lambda fields: os.mkdir(fields.string(), *fields.attributes().get(_MODE, ())),
            15: lambda fields: os.rmdir(fields.string()),
            16: lambda fields: _one_name(os.path.realpath(fields.string())),
            17: lambda fields: (_ATTRS, _attributes(os.stat(fields.string()))),
            18: self._rename,
            19: lambda fields: _one_name(os.readlink(fields.string())),
            20: self._symlink,
            200: lambda fields: self._extensions.get(fields.string(), _refuse)(fields),
        }

    def answer(self, packet: bytes) -> bytes:
        if packet[0] == _INIT:
            offers = b"".join(_string(name) + _string(b"1") for name in self._extensions)
            return struct.pack(">BI", _VERSION, 3) + offers
        try:
            kind, body = self._requests.get(packet[0], _refuse)(_Fields(packet[5:])) or _status(_OK, "OK")
        except OSError as error:
            kind, body = _status(_STATUSES.get(error.errno or 0, _FAILURE), error.strerror or "failed")
        except KeyError:
            kind, body = _status(_FAILURE, "no such handle")
        except (struct.error, ValueError, OverflowError) as error:
            kind, body = _status(_BAD_MESSAGE, str(error))
        return bytes([kind]) + packet[1:5] + body

    def _file(self, fields: _Fields) -> int:
        return self._files[fields.string()]

    def _new_handle(self) -> bytes:
        self._handles += 1
        return b"%d" % self._handles

    def _open(self, fields: _Fields) -> Reply:
        path, (wanted,), (mode,) = fields.string(), fields.take("I"), fields.attributes().get(_MODE, (0o666,))
        flags = {2: os.O_WRONLY, 3: os.O_RDWR}.get(wanted & 3, os.O_RDONLY)
        flags |= sum(flag for bit, flag in _OPEN_FLAGS.items() if wanted & bit)
        handle = self._new_handle()
        # Opening a named pipe would otherwise hang the session.
        self._files[handle] = os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY, stat.S_IMODE(mode))
        return _HANDLE, _string(handle)

    def _close(self, fields: _Fields) -> None:
        if (handle := fields.string()) in self._folders:
            self._folders.pop(handle).close()
        else:
            os.close(self._files.pop(handle))

    def _read(self, fields: _Fields) -> Reply:
        file, (offset, size) = self._file(fields), fields.take("QI")
        data = os.pread(file, min(size, _MAX_READ), offset)
        return (_DATA, _string(data)) if data else _status(_EOF, "end of file")

    def _write(self, fields: _Fields) -> None:
        file, (offset,), data = self._file(fields), fields.take("Q"), fields.string()
        while data:
            written = os.pwrite(file, data, offset)
            data, offset = data[written:], offset + written

    def _open_folder(self, fields: _Fields) -> Reply:
        handle = self._new_handle()
        self._folders[handle] = os.scandir(fields.string())
        return _HANDLE, _string(handle)

    def _read_folder(self, fields: _Fields) -> Reply:
        entries = filter(None, map(_listing, self._folders[fields.string()]))
        if names := list(islice(entries, 100)):
            return _NAME, len(names).to_bytes(4) + b"".join(names)
        return _status(_EOF, "end of folder")

    def _rename(self, fields: _Fields) -> None:
        old, new = fields.string(), fields.string()
        if os.path.lexists(new):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST))
        os.rename(old, new)

    def _symlink(self, fields: _Fields) -> None:
        first, second = fields.string(), fields.string()
        os.symlink(*((second, first) if self._is_link_first else (first, second)))


def _refuse(fields: _Fields) -> None:
    raise OSError(errno.ENOSYS, "this request is not supported")


def _set_attributes(target: bytes | int, attributes: dict[int, tuple[int, ...]]) -> None:
    if _SIZE in attributes:
        os.truncate(target, attributes[_SIZE][0])
    if _MODE in attributes:
        os.chmod(target, stat.S_IMODE(attributes[_MODE][0]))
    if times := attributes.get(_TIMES):
        os.utime(target, (times[0], times[1]))
    if owner := attributes.get(_OWNER):
        os.chown(target, owner[0], owner[1])


def _listing(entry: os.DirEntry[bytes]) -> bytes | None:
    try:
        status = entry.stat(follow_symlinks=False)
        when = time.strftime("%b %d %H:%M", time.gmtime(status.st_mtime))
    except (OSError, OverflowError):  # It has just been removed.
        return None
    columns = f"{status.st_nlink:3} {status.st_uid:<8} {status.st_gid:<8} {status.st_size:8}"
    line = f"{stat.filemode(status.st_mode)} {columns} {when} ".encode() + entry.name
    return _string(entry.name) + _string(line) + _attributes(status)


def _attributes(status: os.stat_result) -> bytes:
    times = (int(seconds) % 2**32 for seconds in (status.st_atime, status.st_mtime))
    flags = _SIZE | _OWNER | _MODE | _TIMES
    return struct.pack(
        ">IQIIIII", flags, status.st_size, status.st_uid, status.st_gid, status.st_mode, *times
    )


def _one_name(path: bytes) -> Reply:
    return _NAME, (1).to_bytes(4) + _string(path) * 2 + bytes(4)


def _status(code: int, message: str) -> Reply:
    return _STATUS, code.to_bytes(4) + _string(message.encode()) + _string(b"en")


def _string(data: bytes) -> bytes:
    return len(data).to_bytes(4) + data
