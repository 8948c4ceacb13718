"""The file itself: a header, a JSON manifest, the blocks of the arrays, and a checksum of all of them."""

import hashlib
import json
import os
import secrets
import shutil
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fastensemble.storage.errors import refusing_malformed, require

MAGIC = b"fastensemble"
FORMAT_VERSION = 1
HEADER = struct.Struct("<12sIQQ")  # magic, version, bytes of the manifest, bytes of the blocks
CHECKSUM_BYTES = 32
# Python strings may hold lone surrogates, as file names and column names sometimes do.
TEXT_CODEC = "utf-8", "surrogatepass"


def write_file(path: str | os.PathLike[str], manifest: Any, blocks: Sequence[bytes]) -> None:
    text = json.dumps(manifest, ensure_ascii=False, separators=(",", ":")).encode(*TEXT_CODEC)
    header = HEADER.pack(MAGIC, FORMAT_VERSION, len(text), sum(map(len, blocks)))
    checksum = hashlib.sha256()
    for part in (header, text, *blocks):
        checksum.update(part)
    replace_file(path, [header, text, *blocks, checksum.digest()])


def replace_file(path: str | os.PathLike[str], parts: Sequence[bytes]) -> None:
    """If it fails, an earlier file stays as it was, and the error names `path`."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot save to {os.fspath(path)!r}, which is not a regular file. Give a file's path.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save to {os.fspath(path)!r}: its folder does not exist. Create it.")
    draft = target.with_name(f".fastensemble-{secrets.token_hex(8)}")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        error.filename = os.fspath(path)
        raise
    finally:
        draft.unlink(missing_ok=True)


def read_file(path: str | os.PathLike[str]) -> tuple[Any, memoryview]:
    """The manifest, and the blocks end to end."""
    with Path(path).open("rb") as file:
        header, size = file.read(HEADER.size), os.fstat(file.fileno()).st_size
        require(
            MAGIC.startswith(header[: len(MAGIC)]),
            "it is not a fastensemble model (a pickle needs pickle.load or joblib.load)",
        )
        require(len(header) == HEADER.size, f"it is truncated to {size} bytes. Copy or save it again")
        _, version, text_bytes, block_bytes = HEADER.unpack(header)
        require(
            version <= FORMAT_VERSION,
            f"it has the newer format {version}, and this fastensemble reads format {FORMAT_VERSION}. "
            "Upgrade fastensemble",
        )
        require(version == FORMAT_VERSION, f"there is no format {version}")
        stated = HEADER.size + text_bytes + block_bytes + CHECKSUM_BYTES
        require(
            size == stated,
            f"it has {size} bytes in place of {stated}, so it is truncated or altered. Copy or save it again",
        )
        text, blocks, checksum = file.read(text_bytes), file.read(block_bytes), hashlib.sha256(header)
        checksum.update(text)
        checksum.update(blocks)
        require(
            file.read(CHECKSUM_BYTES) == checksum.digest(),
            "its checksum does not match, so it was altered. Copy or save it again",
        )
    with refusing_malformed("its manifest"):
        return json.loads(text.decode(*TEXT_CODEC)), memoryview(blocks)
