"""Resolve a model's name, path or URL to its card and weights file."""

import functools
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from fieldseg.core.redaction import redact_text
from fieldseg.errors import MissingFileError, ModelError
from fieldseg.model import third_party
from fieldseg.model.card import CARD_FILE, SMP_CONFIG_FILE, WEIGHTS_FILE, Card, read_card
from fieldseg.model.download import compute_sha256, download_checkpoint, download_from_hub
from fieldseg.model.published import PUBLISHED

DEFAULT_MODEL_DIRECTORY = Path(__file__).parent / "default"


@dataclass(frozen=True)
class Model:
    """A description of a model, small enough to send with every task. It holds no weights."""

    card: Card
    weights: Path = field(compare=False)
    sha256: str
    assumptions: tuple[str, ...] = ()


def load_model(source: str | os.PathLike[str] | Model | None = None) -> Model:
    """Describe a model, downloading it first if necessary. Nothing in its files is run as code.

    ``source`` is a model directory, a name from ``fieldseg models``, a Hugging Face id in SMP's format,
    or the path or URL of a Fields of The World ``.ckpt``. The default is the built-in model.
    """
    if isinstance(source, Model):
        return source
    source_text = "default" if source is None else os.fspath(source)
    published_by_source = {entry.source: entry for entry in PUBLISHED.values()}
    published = None if os.path.exists(source_text) else (PUBLISHED | published_by_source).get(source_text)
    label = redact_text(source_text)
    name = Path(label).name
    if published:
        source_text = published.source + (f"#sha256={published.sha256}" if published.sha256 else "")
    directory = DEFAULT_MODEL_DIRECTORY if source_text == "default" else _resolve_directory(source_text)
    weights, assumptions = directory / WEIGHTS_FILE, []
    if weights.is_file() and (directory / CARD_FILE).is_file():
        card = read_card(directory / CARD_FILE)
    elif weights.is_file() and (directory / SMP_CONFIG_FILE).is_file():
        card = third_party.build_smp_card(directory, name, published.card if published else None)
        if not published:
            assumptions.append(
                f"Assumed that {name} takes {card.dates} date{'s' * (card.dates > 1)} of {', '.join(card.bands)} "
                "divided by 3000, as in ftw-tools."
            )
    else:
        raise ModelError(
            f"{label} is not a model: expected a directory with {CARD_FILE} and {WEIGHTS_FILE}, or a .ckpt file."
        )
    return Model(card, weights, compute_sha256(weights), tuple(assumptions))


def _resolve_directory(source: str) -> Path:
    label = redact_text(source)
    if re.match(r"https?://", source, re.IGNORECASE):
        return download_checkpoint(source, functools.partial(third_party.convert_checkpoint, name=label))
    path = Path(os.path.abspath(os.path.expanduser(source)))
    if path.is_file() and path.suffix.lower() == ".ckpt":
        return third_party.convert_checkpoint(path, source)
    if path.exists():
        return path.parent if path.name in (CARD_FILE, WEIGHTS_FILE) else path
    # A mistyped path must not be sent to the hub.
    if re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source) and not path.parent.exists() and path.suffix != ".ckpt":
        return download_from_hub(source)
    raise MissingFileError(f"The model {label} does not exist. `fieldseg models` lists the named models.")
