"""Image files for tests, and what vLLM makes of them."""

import base64
import io
import struct
import zlib

import numpy as np
from PIL import Image, ImageOps


def picture(width=37, height=23, channels=3, seed=0):
    """Slopes with noise, which wrap round into sharp edges."""
    random = np.random.default_rng(seed)
    y, x, c = np.ogrid[:height, :width, :channels]
    values = x * (5 + c) + y * (11 - 3 * c) + random.integers(0, 40, (height, width, channels))
    values = values.astype(np.uint8)
    return Image.fromarray(values[..., 0] if channels == 1 else values)


def saved(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def data_url(file, kind="image/png"):
    return f"data:{kind};base64,{base64.b64encode(file).decode()}"


def image_part(url):
    return {"type": "image_url", "image_url": {"url": url}}


def as_in_vllm(file):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
    if image.mode != "RGB" and image.has_transparency_data:
        clear = image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(clear, mask=clear.getchannel("A"))
    return np.asarray(image.convert("RGB"))


def chunk(name, body):
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))


def png(width, height, depth, colour_type, rows, interlaced=False, before=b"", after=b""):
    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, interlaced)
    start = b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + before
    return start + chunk(b"IDAT", zlib.compress(rows)) + after + chunk(b"IEND", b"")
