"""Remove keys and signatures from messages and log records."""

import logging
import re

# A URL in a message may be malformed, such as with a slash in its password.
_URL = re.compile(r"(://)(?:[^\s?#]*@)?([^\s?#]*)\S*")
# Libraries also log a request's path and query without the host.
_SECRET = re.compile(r"\?[^\s'\"]+|PLAK\w+")


def redact_text(text: str) -> str:
    """Remove Planet API keys, queries, and the user name, password and fragment of each URL."""
    return _SECRET.sub("", _URL.sub(r"\1\2", text))


def redact_loggers(*names: str) -> None:
    """Apply `redact_text` to all records of the loggers ``names``."""
    for name in names:
        logging.getLogger(name).addFilter(_redact_record)


def _redact_record(record: logging.LogRecord) -> bool:
    record.msg, record.args = redact_text(record.getMessage()), ()
    return True
