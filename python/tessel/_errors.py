"""The exceptions that Tessel raises, and its warning."""


class Error(Exception):
    """The base of Tessel's exceptions. Its text is the compiler's or the runtime's diagnostic."""

    __module__ = "tessel"


class CompileError(Error):
    """A source, a setting or a schedule is wrong."""

    __module__ = "tessel"


class ArgumentError(Error, ValueError, TypeError):
    """A call's arguments do not fit the op. Nothing has run."""

    __module__ = "tessel"


class DeviceError(Error, RuntimeError):
    """There is no usable device, it is out of memory, or its driver refused."""

    __module__ = "tessel"


class NoDeviceError(DeviceError):
    """There is no such GPU, as opposed to one that cannot be used."""


class InternalError(Error, RuntimeError):
    """A bug in Tessel."""

    __module__ = "tessel"


class PerformanceWarning(UserWarning):
    """A line of an op is predicted to take far longer than its work needs. The results are right."""

    __module__ = "tessel"
