"""The decoder, framebuffer and PNG encoder, on any bytes and on any splits of valid ones."""

import contextlib
import io
import itertools
import struct
import tracemalloc
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from hud.clients.rfb import RFBError
from hud.clients.rfb.decoder import Decoder
from hud.clients.rfb.framebuffer import Framebuffer
from hud.clients.rfb.messages import Update
from hud.clients.rfb.pictures import Pictures

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)
cuts = st.lists(st.integers(0, 3000), max_size=12)


def greeting(width=40, height=70):
    return b"RFB 003.008\n\1\1\0\0\0\0" + struct.pack(">HH16xI", width, height, 0)


def rectangle(x, y, width, height, encoding, data=b""):
    return struct.pack(">2xHHHHHi", 1, x, y, width, height, encoding) + data


def deflated(stream, data):
    if len(data) < 12:
        return data
    size = len(packed := stream.compress(data) + stream.flush(zlib.Z_SYNC_FLUSH))
    return bytes([size] if size < 128 else [size & 127 | 128, size >> 7]) + packed


def gradient_errors(colours):
    known = np.pad(colours.astype(int), [(1, 0), (1, 0), (0, 0)])
    return (colours - (known[:-1, 1:] + known[1:, :-1] - known[:-1, :-1]).clip(0, 255)).astype(np.uint8)


@st.composite
def streams(draw):
    """A server's bytes, and the picture that they end on."""
    random = np.random.default_rng(draw(st.integers(0, 1000)))
    picture, data, zlibs = np.zeros((70, 40, 3), np.uint8), greeting(), [zlib.compressobj() for _ in range(4)]
    kinds = ["raw", "copy", "fill", "plain", "palette", "gradient", "resize", "clipboard"]
    for kind in draw(st.lists(st.sampled_from(kinds), max_size=8)):
        rows, columns, _ = picture.shape
        width, height = draw(st.integers(1, columns)), draw(st.integers(1, rows))
        x, from_x = random.integers(columns - width + 1, size=2)
        y, from_y = random.integers(rows - height + 1, size=2)
        colours = random.integers(0, 256, (height, width, 3), np.uint8)
        stream, encoding = draw(st.integers(0, 3)), 7
        if resets := draw(st.booleans()) and kind in ("plain", "palette", "gradient"):
            zlibs[stream] = zlib.compressobj()
        control = stream << 4 | resets << stream
        if kind == "clipboard":
            data += struct.pack(">B3xI", 3, width) + bytes(width)
            continue
        if kind == "resize":
            data += rectangle(0, 0, width, height, -223)
            picture = picture if picture.shape == colours.shape else np.zeros_like(colours)
            continue
        if kind == "raw":
            encoding, body = 0, np.pad(colours[..., ::-1], [(0, 0), (0, 0), (0, 1)]).tobytes()
        elif kind == "copy":
            colours = picture[from_y : from_y + height, from_x : from_x + width].copy()
            encoding, body = 1, struct.pack(">HH", from_x, from_y)
        elif kind == "fill":
            colours = colours[0, 0]
            body = b"\x80" + colours.tobytes()
        elif kind == "plain":
            body = bytes([control]) + deflated(zlibs[stream], colours.tobytes())
        elif kind == "gradient":
            body = bytes([control | 64, 2]) + deflated(zlibs[stream], gradient_errors(colours).tobytes())
        else:
            palette = random.integers(0, 256, (draw(st.sampled_from([2, 3, 256])), 3), np.uint8)
            indices = random.integers(0, len(palette), (height, width), np.uint8)
            colours, indices = palette[indices], np.packbits(indices, 1) if len(palette) == 2 else indices
            body = bytes([control | 64, 1, len(palette) - 1]) + palette.tobytes()
            body += deflated(zlibs[stream], indices.tobytes())
        data += rectangle(x, y, width, height, encoding, body)
        picture[y : y + height, x : x + width] = colours
    return data, picture


def play(data, cuts=(), after_each=lambda pictures: None):
    decoder, framebuffer = Decoder("password"), Framebuffer()
    pictures = Pictures(framebuffer)
    for start, end in itertools.pairwise([0, *sorted(cuts), None]):
        for event in decoder.feed(data[start:end]):
            if isinstance(event, Update):
                framebuffer.apply(event)
                after_each(pictures)
    return pictures


@seeded
@given(streams(), cuts)
def test_any_split_gives_the_same_picture(stream, cuts):
    data, picture = stream
    assert np.array_equal(play(data, cuts).array(None), picture)
    if len(data) < 500:
        assert np.array_equal(play(data, range(len(data))).array(None), picture)


@seeded
@given(streams())
def test_a_png_made_of_reused_bands_is_valid_and_exact(stream):
    def check(pictures):
        png = pictures.file(None, "image/png", 0)
        assert np.array_equal(Image.open(io.BytesIO(png)), pictures.array(None))
        # Pillow checks neither checksum of the pixels.
        at, joined = 8, b""
        while at < len(png):
            end = at + 8 + int.from_bytes(png[at : at + 4])
            assert zlib.crc32(png[at + 4 : end]).to_bytes(4) == png[end : end + 4]
            joined += png[at + 8 : end] * (png[at + 4 : at + 8] == b"IDAT")
            at = end + 4
        zlib.decompress(joined)

    play(stream[0], after_each=check)


@seeded
@given(
    st.sampled_from(
        [b"", b"RFB 003.003\n", b"RFB 003.008\n", greeting(), greeting() + rectangle(0, 0, 9, 9, 7)]
    ),
    st.binary(max_size=200),
    cuts,
)
def test_arbitrary_bytes_raise_only_rfb_errors(start, noise, cuts):
    with contextlib.suppress(RFBError):
        play(start + noise, cuts)


@seeded
@given(streams(), st.lists(st.tuples(st.integers(0, 150), st.integers(0, 255)), min_size=1, max_size=4), cuts)
def test_a_damaged_stream_has_one_outcome_however_it_is_split(stream, damage, cuts):
    data = bytearray(stream[0])
    for at, byte in damage:
        data[(len(greeting()) + at) % len(data)] = byte

    def outcome(cuts):
        try:
            return play(bytes(data), cuts).array(None).tobytes()
        except RFBError as error:
            return str(error)

    assert outcome(cuts) == outcome([])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"HTTP/1.1 400 Bad", "not a VNC server"),
        (b"RFB 003.008\n\0\0\0\0\4full", "refused the connection: full"),
        (b"RFB 003.008\n\0\xff\xff\xff\xff", "the limit is 65536"),
        (b"RFB 003.008\n\1\x13", r"security types \[19\]"),
        (greeting(65535, 65535), "65535x65535"),
        (greeting() + rectangle(0, 0, 0, 9, -223), "0x9"),
        (greeting() + rectangle(39, 0, 2, 1, 0), "outside its screen"),
        (greeting() + rectangle(0, 0, 2, 1, 1, b"\0\x27\0\0"), "outside its screen"),
        (greeting() + rectangle(0, 0, 1, 1, 16), "encoding 16"),
        (greeting() + rectangle(0, 0, 1, 1, 7, b"\x90"), "lossy"),
        (greeting() + rectangle(0, 0, 1, 1, 7, b"\x40\1\2" + bytes(9) + b"\3"), "beyond its palette"),
        (
            greeting() + rectangle(0, 0, 4, 4, 7, b"\0" + deflated(zlib.compressobj(), bytes(10**6))),
            "inflate",
        ),
        (greeting() + b"\0\0\0\5" + rectangle(0, 0, 40, 70, 7, b"\x80rgb")[4:] * 5, "4 screens"),
        (greeting() + b"\x63", "unknown type 99"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_limits_and_broken_rules_are_named(data, message):
    with pytest.raises(RFBError, match=message):
        play(data)


def test_a_huge_clipboard_is_skipped_without_being_held():
    decoder, chunk = Decoder(), bytes(2**16)
    decoder.feed(greeting() + struct.pack(">B3xI", 3, 2**26))
    tracemalloc.start()
    try:
        for _ in range(2**10):
            decoder.feed(chunk)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()
    assert len(decoder.feed(b"\2")) == 1
