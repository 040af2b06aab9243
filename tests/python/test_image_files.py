"""Decoding against Pillow, and resizing against torchvision."""

import base64
import io
import itertools
import json
import subprocess
import zlib

import numpy as np
import pytest
from paths import driver
from pictures import as_in_vllm, chunk, data_url, picture, png, saved
from PIL import Image

KINDS = ["PNG", "JPEG", "WEBP"]
# For each pass of an interlaced PNG: its first column and row, and the steps between them.
PASSES = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2)]
PASSES += [(0, 1, 1, 2)]


def ask(requests):
    """For each request, pixels or a message."""
    lines = "".join(json.dumps(request) + "\n" for request in requests).encode()
    done = subprocess.run([driver("decode_image")], input=lines, capture_output=True, check=False)
    assert (done.returncode, done.stderr) == (0, b"")
    replies, out = [], io.BytesIO(done.stdout)
    while line := out.readline().decode():
        if line.startswith("!"):
            replies.append(line[1:].strip())
        else:
            width, height = map(int, line.split()[:2])
            pixels = np.frombuffer(out.read(width * height * 3), np.uint8)
            replies.append(pixels.reshape(height, width, 3))
    assert len(replies) == len(requests)
    return replies


def decode(files):
    return ask([{"url": data_url(file)} for file in files])


def assert_as_in_vllm(files):
    replies = dict(zip(files, decode(files.values()), strict=True))
    wrong = [name for name in files if not np.array_equal(replies[name], as_in_vllm(files[name]))]
    assert wrong == []


def random_png(depth, colour_type, interlaced, before=b"", width=21, height=13):
    channels = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}[colour_type]
    random = np.random.default_rng(depth)
    values = np.array([0, 0, 0, 1, 7, 100, 201, 255], np.uint8)
    rows = b""
    for left, top, across, down in PASSES if interlaced else [(0, 0, 1, 1)]:
        size = -(-len(range(left, width, across)) * channels * depth // 8)
        for _ in range(top, height if size else 0, down):
            rows += b"\0" + random.choice(values, size).tobytes()
    return png(width, height, depth, colour_type, rows, interlaced, before)


def test_every_kind_of_png():
    depths = {0: [1, 2, 4, 8], 2: [8, 16], 3: [1, 2, 4, 8], 4: [8, 16], 6: [8, 16]}
    clear = {0: [b"\0\0", b"\0\1"], 2: [bytes(6)], 3: [b"\x80\0", b"\xff\0"]}
    files = {}
    for kind, interlaced in itertools.product(depths, [False, True]):
        for depth, alpha in itertools.product(depths[kind], [None, *clear.get(kind, [])]):
            before = chunk(b"gAMA", (100000).to_bytes(4, "big"))
            if kind == 3:
                before += chunk(b"PLTE", picture(min(1 << depth, 200), 1).tobytes())
            before += chunk(b"tRNS", alpha) if alpha else b""
            files[kind, depth, interlaced, alpha] = random_png(depth, kind, interlaced, before)
    files["dot"] = random_png(8, 6, True, width=1, height=1)
    assert_as_in_vllm(files)


def test_grey_of_16_bits_is_never_clipped():
    """Pillow is the reference only where it loses nothing, and else the 8-bit original."""
    grey = picture(channels=1)
    values = np.asarray(grey, np.uint16)
    assert_as_in_vllm({"shallow": saved(Image.fromarray(values))})
    deep, clear = Image.fromarray(values * 257), int(values[3, 3])
    plain, holed = decode([saved(deep), saved(deep, transparency=clear * 257)])
    assert np.array_equal(plain, grey.convert("RGB"))
    assert np.array_equal(holed, as_in_vllm(saved(grey, transparency=clear)))


def test_every_kind_of_jpeg():
    inks = Image.frombytes("CMYK", (37, 23), picture(channels=4).tobytes())
    images = {"grey": picture(channels=1), "colour": picture(), "inks": inks, "dot": picture(1, 1)}
    files = {
        (name, sampling, progressive): saved(
            images[name], "JPEG", subsampling=sampling, progressive=progressive
        )
        for name, sampling, progressive in itertools.product(images, range(3), [False, True])
    }
    cmyk, plain = saved(inks, "JPEG"), saved(picture(), "JPEG")
    transform = cmyk.index(b"Adobe") + 11
    files["YCCK"] = cmyk[:transform] + b"\2" + cmyk[transform + 1 :]
    files["RGB"] = saved(picture(), "JPEG", keep_rgb=True)
    files["restarts"] = saved(picture(), "JPEG", restart_marker_blocks=1)
    files["two views"] = saved(picture(), "MPO", save_all=True, append_images=[picture(seed=1)])
    files["a tail"] = plain + b"a phone's video"
    files["stray bytes"] = plain.replace(b"\xff\xdb", b"\0\0\xff\xdb", 1)
    assert_as_in_vllm(files)


def test_webp_and_animations():
    files = {}
    for channels, lossless in itertools.product([1, 3, 4], [False, True]):
        first, second = picture(channels=channels), picture(channels=channels, seed=1)
        files[channels, lossless] = saved(first, "WEBP", lossless=lossless)
        for kind in ["WEBP", "PNG"]:
            options = {"save_all": True, "append_images": [second], "lossless": lossless}
            files[channels, lossless, kind] = saved(first, kind, **options)
    inset = Image.new("RGBA", (60, 50))
    inset.paste(picture(), (10, 8))
    files["inset"] = saved(inset, "WEBP", save_all=True, append_images=[inset.rotate(90)])
    assert_as_in_vllm(files)


def exif(orientation, endian=">"):
    tags = Image.Exif()
    tags.endian = endian
    tags[0x0112] = orientation
    return tags.tobytes()


def test_orientation():
    image = picture(70, 41)
    files = {
        (kind, turn, endian): saved(image, kind, exif=exif(turn, endian))
        for kind, turn, endian in itertools.product(KINDS, range(10), "<>")
    }
    for kind, xmp in itertools.product(
        KINDS[1:], [b'tiff:Orientation="6"', b"<tiff:Orientation>8<"]
    ):
        files[kind, xmp] = saved(image, kind, xmp=xmp)
        files[kind, xmp, "both"] = saved(image, kind, xmp=xmp, exif=exif(1))
    rows = b"".join(b"\0" + row.tobytes() for row in np.asarray(image))
    profile = zlib.compress(f"\nexif\n{len(exif(6))}\n{exif(6).hex()}\n".encode())
    for name, chunks in {
        "late": {"after": chunk(b"eXIf", exif(6)[6:])},
        "profile": {"before": chunk(b"zTXt", b"Raw profile type exif\0\0" + profile)},
        "xmp": {"before": chunk(b"iTXt", b'XML:com.adobe.xmp\0\0\0\0\0tiff:Orientation="5" ')},
    }.items():
        files[name] = png(70, 41, 8, 2, rows, **chunks)
        assert as_in_vllm(files[name]).shape == (70, 41, 3)
    assert_as_in_vllm(files)
    (upright,) = decode([saved(image, exif=b"Exif\0\0nonsense")])
    assert np.array_equal(upright, image)


@pytest.mark.parametrize(
    ("kind", "options"), [*((kind, {}) for kind in KINDS), ("JPEG", {"progressive": True})]
)
def test_a_cut_file_is_refused_and_a_changed_one_does_no_harm(kind, options):
    file = saved(picture(), kind, exif=exif(6), **options)
    for reply in decode(file[:end] for end in range(12, len(file) - 24, 5)):
        assert f"the {kind.replace('WEBP', 'WebP')} image is damaged or cut short" in reply
    decode(file[:at] + bytes([file[at] ^ 0x21]) + file[at + 1 :] for at in range(0, len(file), 3))


def test_refusals_say_why():
    plain, progressive = saved(picture(), "JPEG"), saved(picture(), "JPEG", progressive=True)
    size = plain.index(b"\xff\xc0") + 5
    first_scan = progressive.index(b"\xff\xda")
    scan = progressive[first_scan : progressive.index(b"\xff\xc4", first_scan)]
    cases = {
        b"": "the image is empty",
        b"hello": "not a PNG, JPEG or WebP",
        b"<svg></svg>": "is SVG",
        b"\0\0\0\x18ftypheic": "is HEIC",
        **{saved(picture(), kind): f"is {kind}" for kind in ["GIF", "BMP", "TIFF"]},
        png(20000, 20000, 1, 0, b""): "20000 by 20000 pixels; the limits are 178956970",
        png(2**31 - 1, 1, 1, 0, b""): "65535 on a side",
        plain[:size] + b"\xf0\0\xf0\0" + plain[size + 4 :]: "61440 by 61440",
        plain[:-200] + b"\xff\xd9": "damaged or cut short",
        progressive.replace(scan, scan * 100): "limit of 100 scans",
        png(1, 1, 8, 0, b"\0\0" + np.random.default_rng(0).bytes(1 << 19)): "too much data",
    }
    for reply, words in zip(decode(cases), cases.values(), strict=True):
        assert words in reply


@pytest.mark.heavy
def test_a_file_past_the_limit():
    assert decode([saved(picture()) + bytes(48 << 20)]) == [
        "the image is larger than the limit of 48 MiB"
    ]


def test_data_urls():
    file = saved(picture(200, 100))
    text, wrapped = base64.b64encode(file).decode(), base64.encodebytes(file).decode()
    good = [f"data:text/plain;a=b;base64,{text}", f"DATA:;BASE64,{wrapped}"]
    for reply in ask([{"url": url} for url in good]):
        assert np.array_equal(reply, picture(200, 100))
    bad = ["", text, "data:image/png,abc", "file:///a;base64,AAAA", "data:;base64,A", good[0] + "*"]
    assert all("base64" in reply for reply in ask([{"url": url} for url in bad]))


@pytest.mark.heavy
def test_resizing_gives_torchvisions_bits():
    import torch
    from torchvision.transforms.v2 import functional

    shapes = [((1, 1), (5, 3)), ((37, 23), (37, 23)), ((37, 23), (37, 50)), ((37, 23), (16, 23))]
    shapes += [((640, 480), (224, 224)), ((300, 2), (1, 1)), ((100, 75), (512, 384))]
    shapes += np.random.default_rng(0).integers(1, 150, (30, 2, 2)).tolist()
    modes = {1: "lanczos", 2: "bilinear", 3: "bicubic"}
    cases = [(picture(*old), new, mode) for (old, new), mode in itertools.product(shapes, modes)]
    requests = [
        {"url": data_url(saved(image)), "width": new[0], "height": new[1], "resampling": mode}
        for image, new, mode in cases
    ]
    for reply, (image, new, mode) in zip(ask(requests), cases, strict=True):
        planes = torch.from_numpy(np.array(image)).permute(2, 0, 1)
        expected = functional.resize(planes, new[::-1], functional.InterpolationMode(modes[mode]))
        assert np.array_equal(reply, expected.permute(1, 2, 0)), (image.size, new, mode)
