"""The library's parser, which splits a chat's reply into reasoning, content and calls."""

import ctypes
import weakref

from dunlin._native import Piece, call, library, text_at
from dunlin.outputs import CompletionOutput, ToolCall


class ReplyParser:
    """For one choice of a request, and only until that is released."""

    def __init__(self, request: ctypes.c_void_p) -> None:
        self._handle = ctypes.c_void_p()
        weakref.finalize(self, library.dunlin_parser_free, self._handle).atexit = False
        call(library.dunlin_parser_new, request, ctypes.byref(self._handle))

    def split(self, output: CompletionOutput, finish: int) -> None:
        """Fills in the parts of the output's text, which follows what was split before."""
        text, result = output.text.encode(), ctypes.POINTER(Piece)()
        call(library.dunlin_parse, self._handle, text, len(text), finish, ctypes.byref(result))
        piece = result.contents
        output.reasoning = text_at(piece.reasoning, piece.reasoning_length)
        output.content = text_at(piece.content, piece.content_length)
        output.tool_calls = [
            ToolCall(each.name.decode(), each.arguments.decode(), each.id and each.id.decode())
            for each in piece.calls[: piece.call_count]
        ]
