"""Errors whose message is written for the operator. None may contain a secret."""


class RaildError(Exception):
    """The root: shown as one message, without a traceback."""


class FormatError(RaildError):
    """Text that is not in the format it should be in."""


class ConfigError(RaildError):
    """A configuration that raild cannot run with."""


class NotFound(RaildError):
    """A name or an id that raild does not know."""


class SourceError(RaildError):
    """A target that gave no usable answer."""
