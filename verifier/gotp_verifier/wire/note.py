"""A log's checkpoint, as a C2SP signed note (c2sp.org/tlog-checkpoint)."""

import base64
import binascii
import hashlib
import re
from collections.abc import Callable
from typing import NamedTuple

from ..support import limits
from ..support.errors import Rejected
from .keys import PublicKey
from .statements import TreeHead

ORIGIN = r"[!-*,-~]{1,256}"
_TEXT = r"[^\x00-\x1f]"
_NOTE = re.compile(
    rf"(?P<body>(?P<origin>{ORIGIN})\n(?P<size>0|[1-9][0-9]{{0,14}})\n(?P<root>[!-~]{{44}})\n(?:{_TEXT}+\n)*)"
    r"\n(?P<signatures>(?:— [^\x00-\x20+]+ [!-~]+\n){1,100})"
)


class Note(NamedTuple):
    """Parsed, but not yet believed. Signatures under other names, such as witnesses', are passed over."""

    head: TreeHead
    body: bytes
    signatures: list[bytes]
    text: str

    def signed_by(self, key: PublicKey) -> bool:
        hint = _hint(self.head.origin, key)
        return any(signature[:4] == hint and key.signed(self.body, signature[4:]) for signature in self.signatures)


def _hint(origin: str, key: PublicKey) -> bytes:
    return hashlib.sha256(origin.encode() + b"\n\x01" + key.raw).digest()[:4]


def _base64(text: str) -> bytes:
    try:
        data = base64.b64decode(text, validate=True)
    except binascii.Error:
        data = b""
    if base64.b64encode(data).decode() != text:
        raise Rejected("malformed", "the checkpoint holds something that is not canonical base64")
    return data


def write_note(head: TreeHead, key: PublicKey, sign: Callable[[bytes], bytes]) -> str:
    body = f"{head.origin}\n{head.size}\n{base64.b64encode(head.root).decode()}\n"
    signature = base64.b64encode(_hint(head.origin, key) + sign(body.encode())).decode()
    return f"{body}\n— {head.origin} {signature}\n"


def read_note(data: bytes) -> Note:
    if len(data) > limits.MAX_CHECKPOINT_BYTES:
        raise Rejected("too-large", f"the checkpoint is larger than the limit of {limits.MAX_CHECKPOINT_BYTES:,} bytes")
    try:
        found = _NOTE.fullmatch(data.decode())
    except UnicodeDecodeError:
        found = None
    if len(found["body"].encode() if found else data) > limits.MAX_CHECKPOINT_BODY_BYTES:
        raise Rejected(
            "too-large", f"the checkpoint's text is past the limit of {limits.MAX_CHECKPOINT_BODY_BYTES:,} bytes"
        )
    if not found or len(root := _base64(found["root"])) != 32:
        raise Rejected("malformed", "this is not a checkpoint; it must be kept byte for byte, line ends included")
    lines = [line.split(" ") for line in found["signatures"].split("\n")[:-1]]
    signatures = [_base64(signature) for _, name, signature in lines if name == found["origin"]]
    return Note(TreeHead(found["origin"], int(found["size"]), root), found["body"].encode(), signatures, found[0])
