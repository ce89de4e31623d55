"""The messages of these errors are written for the operator. None may contain a secret."""

import contextlib
from collections.abc import Iterator


class RaildError(Exception):
    """raild shows any of these as one message, without a traceback."""


class FormatError(RaildError):
    """A text is not in the format that it should be in."""


class ConfigError(RaildError):
    """raild cannot run with this configuration."""


class NotFound(RaildError):
    """raild does not know this name or id."""


class SourceError(RaildError):
    """A target gave no usable answer."""


class OutOfSight(SourceError):
    """What raild reads a target through has failed, such as a jump host. That says nothing of the target."""


@contextlib.contextmanager
def prefixed(words: str) -> Iterator[None]:
    """Begin the message of a FormatError with these words, which name the file or the option that it is about."""
    try:
        yield
    except FormatError as error:
        raise FormatError(f"{words} {error}") from None
