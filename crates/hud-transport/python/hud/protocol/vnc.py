"""What both ends of a VNC connection agree on: passwords, and how spare keys are freed.

VNC's passwords need single blocks of DES (FIPS 46-3), which cryptography libraries are retiring.
"""

from collections.abc import Sequence

# Xvnc puts each character that its keyboard lacks on a spare key, which loses text in two ways: the keys
# run out, and Xlib misses a change that comes while it reads the one before. So a desktop that has this
# param, the number of its spare keys, rings the bell once its programs have read a newly placed key. If
# that key was this keysym (VoidSymbol), it frees them all first.
SPARE_KEYS = "spare_keys"
FREE_SPARE_KEYS = 0xFFFFFF
# The param of a desktop that rings the bell when a drag steps back, once its programs are idle.
ANSWERS_DRAGS = "answers_drags"

_PASSWORD_FILE_KEY = bytes([23, 82, 107, 6, 35, 78, 88, 7])

# fmt: off
_INITIAL = [first - 8 * step for first in (58, 60, 62, 64, 57, 59, 61, 63) for step in range(8)]
_FINAL = [_INITIAL.index(bit) + 1 for bit in range(1, 65)]
_EXPANSION = [(4 * group + step - 1) % 32 + 1 for group in range(8) for step in range(6)]
_MIXING = [
    16, 7, 20, 21, 29, 12, 28, 17, 1, 15, 23, 26, 5, 18, 31, 10,
    2, 8, 24, 14, 32, 27, 3, 9, 19, 13, 30, 6, 22, 11, 4, 25,
]
_KEY_CHOICE = [
    57, 49, 41, 33, 25, 17, 9, 1, 58, 50, 42, 34, 26, 18, 10, 2, 59, 51, 43, 35, 27, 19, 11, 3, 60, 52, 44,
    36, 63, 55, 47, 39, 31, 23, 15, 7, 62, 54, 46, 38, 30, 22, 14, 6, 61, 53, 45, 37, 29, 21, 13, 5, 28, 20,
    12, 4,
]
_ROUND_CHOICE = [
    14, 17, 11, 24, 1, 5, 3, 28, 15, 6, 21, 10, 23, 19, 12, 4, 26, 8, 16, 7, 27, 20, 13, 2,
    41, 52, 31, 37, 47, 55, 30, 40, 51, 45, 33, 48, 44, 49, 39, 56, 34, 53, 46, 42, 50, 36, 29, 32,
]
_ROTATIONS = [1, 1, 2, 2, 2, 2, 2, 2, 1, 2, 2, 2, 2, 2, 2, 1]
_BOXES = [
    ("e4d12fb83a6c5907", "0f74e2d1a6cb9538", "41e8d62bfc973a50", "fc8249175b3ea06d"),
    ("f18e6b34972dc05a", "3d47f28ec01a69b5", "0e7ba4d158c6932f", "d8a13f42b67c05e9"),
    ("a09e63f51dc7b428", "d709346a285ecbf1", "d6498f30b12c5ae7", "1ad069874fe3b52c"),
    ("7de3069a1285bc4f", "d8b56f03472c1ae9", "a690cb7df13e5284", "3f06a1d8945bc72e"),
    ("2c417ab6853fd0e9", "eb2c47d150fa3986", "421bad78f9c5630e", "b8c71e2d6f09a453"),
    ("c1af92680d34e75b", "af427c9561de0b38", "9ef528c3704a1db6", "432c95fabe17608d"),
    ("4b2ef08d3c975a61", "d0b7491ae35c2f86", "14bdc37eaf680592", "6bd814a7950fe23c"),
    ("d2846fb1a93e50c7", "1fd8a374c56b0e92", "7b419ce206adf358", "21e74a8dfc90356b"),
]
# fmt: on


def answer_challenge(password: str, challenge: bytes) -> bytes:
    """Prove knowledge of the password, of which VNC uses only the first 8 bytes."""
    key = _padded(password)
    return _encrypt(key, challenge[:8]) + _encrypt(key, challenge[8:])


def password_file(password: str) -> bytes:
    """Return the content of the password file that `vncpasswd` would write."""
    return _encrypt(_PASSWORD_FILE_KEY, _padded(password))


def _padded(password: str) -> bytes:
    return password.encode()[:8].ljust(8, b"\0")


def _encrypt(key: bytes, block: bytes) -> bytes:
    # Unlike the standard, VNC reads each byte of the key from its lowest bit.
    halves = _pick("".join(f"{byte:08b}"[::-1] for byte in key), _KEY_CHOICE)
    bits = _pick(f"{int.from_bytes(block):064b}", _INITIAL)
    left, right = bits[:32], bits[32:]
    for by in _ROTATIONS:
        halves = "".join(half[by:] + half[:by] for half in (halves[:28], halves[28:]))
        keyed = _xor(_pick(right, _EXPANSION), _pick(halves, _ROUND_CHOICE))
        digits = "".join(
            box[int(keyed[at] + keyed[at + 5], 2)][int(keyed[at + 1 : at + 5], 2)]
            for box, at in zip(_BOXES, range(0, 48, 6), strict=True)
        )
        left, right = right, _xor(left, _pick(f"{int(digits, 16):032b}", _MIXING))
    return int(_pick(right + left, _FINAL), 2).to_bytes(8)


def _pick(bits: str, positions: Sequence[int]) -> str:
    return "".join(bits[position - 1] for position in positions)


def _xor(one: str, other: str) -> str:
    return f"{int(one, 2) ^ int(other, 2):0{len(one)}b}"
