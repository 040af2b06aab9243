"""Pillow's images in chats, which the library takes as data: URLs."""

import base64
import io
from collections.abc import Mapping
from typing import Any

# What a PNG holds as it is. The library then turns it upright and puts it on white.
_PNG_MODES = ("1", "L", "LA", "I;16", "I;16B", "P", "RGB", "RGBA")


def _data_url(image: Any) -> str:
    exif = image.getexif()
    if image.mode not in _PNG_MODES:
        image = image.convert("I;16" if image.mode == "I" else "RGBA")
    file = io.BytesIO()
    image.save(file, "PNG", compress_level=1, exif=exif, icc_profile=None)
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


def _part(part: Any) -> Any:
    image = part.get("image_pil", part.get("image")) if isinstance(part, Mapping) else part
    return {"type": "image", "url": _data_url(image)} if hasattr(image, "getexif") else part


def _message(message: Any) -> Any:
    content = message.get("content") if isinstance(message, Mapping) else None
    if not isinstance(content, list | tuple):
        return message
    return {**message, "content": [_part(part) for part in content]}


def with_data_urls(conversation: Any) -> Any:
    """A copy. Whatever is malformed stays, for the library to refuse."""
    if not isinstance(conversation, list | tuple):
        return conversation
    return [_message(message) for message in conversation]
