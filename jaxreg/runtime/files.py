"""Atomic file replacement."""

import os
import shutil
import uuid
from pathlib import Path


def write_atomically(file: str | os.PathLike, content: bytes) -> None:
    """Replace `file` with `content`, or leave it unchanged if writing fails.

    Parameters
    ----------
    file : path
        Its directory must exist. An existing file keeps its permissions.
    content : bytes

    Examples
    --------
    >>> import jaxreg, pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     jaxreg.write_atomically(pathlib.Path(directory, "note.txt"), b"complete")
    ...     pathlib.Path(directory, "note.txt").read_text()
    'complete'
    """
    target = Path(file).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"The directory {str(target.parent)!r} does not exist.")
    temporary_file = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with temporary_file.open("xb") as stream:
            if target.is_file():
                shutil.copymode(target, temporary_file)
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        temporary_file.replace(target)
    finally:
        temporary_file.unlink(missing_ok=True)
