"""Download third-party models, verify their checksums, and keep credentials out of messages."""

import hashlib
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from urllib.parse import parse_qs, urldefrag

lazy import huggingface_hub

from fieldseg.core.redaction import redact_text
from fieldseg.errors import FieldsegError, ModelError, ReadError
from fieldseg.model.card import CARD_FILE, SMP_CONFIG_FILE, WEIGHTS_FILE
from fieldseg.storage.atomic_write import write_atomically
from fieldseg.storage.cache import get_cache_directory
from fieldseg.storage.http import open_url


def compute_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def download_checkpoint(url: str, convert: Callable[[Path], Path]) -> Path:
    """Return ``convert`` of the file at ``url``, which is cached only if that succeeds.

    A fragment ``#sha256=HEX`` gives the expected checksum.
    """
    url, fragment = urldefrag(url)
    (expected_sha256, *_), label = parse_qs(fragment).get("sha256", [""]), redact_text(url)
    path = get_cache_directory() / "downloads" / f"{hashlib.sha256(url.encode()).hexdigest()[:32]}.ckpt"

    def verify_and_convert(checkpoint_path: Path) -> Path:
        if expected_sha256 and (sha256 := compute_sha256(checkpoint_path)) != expected_sha256.lower():
            raise ModelError(f"The download of {label} has the SHA-256 {sha256}; expected {expected_sha256}.")
        return convert(checkpoint_path)

    try:
        if path.exists():
            try:
                return verify_and_convert(path)
            except ModelError:
                pass  # The cached file is corrupt, and a valid download replaces it.
        path.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(path) as temporary_path:
            with open_url(url) as response, temporary_path.open("wb") as file:
                shutil.copyfileobj(response, file)
            return verify_and_convert(temporary_path)
    except FieldsegError:
        raise
    except OSError as error:
        raise ReadError(f"The model at {label} could not be saved in {path.parent}: {error.strerror}.") from error


def download_from_hub(repository: str) -> Path:
    """Return the directory of a Hugging Face model in the hub's cache."""
    try:
        patterns = [SMP_CONFIG_FILE, CARD_FILE, WEIGHTS_FILE]
        directory = Path(huggingface_hub.snapshot_download(repository, allow_patterns=patterns))
    except Exception as error:  # The hub's errors share no base class across its versions.
        cause = redact_text(str(error).strip().partition("\n")[0] or type(error).__name__)
        raise ReadError(
            f"The model {repository} is not a local directory, and the download from Hugging Face failed: {cause}"
        ) from None
    # The cache names a large file after the SHA-256 that the hub publishes, but its client checks only the size.
    blob_path = (directory / WEIGHTS_FILE).resolve()
    if re.fullmatch(r"[0-9a-f]{64}", blob_path.name) and (sha256 := compute_sha256(blob_path)) != blob_path.name:
        blob_path.unlink()
        (directory / WEIGHTS_FILE).unlink()
        raise ModelError(f"The download of {repository} has the SHA-256 {sha256}; expected {blob_path.name}.")
    return directory
