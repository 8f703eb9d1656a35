"""The two ways in which emulation ends early. Only one of them is the kernel's fault."""


class Unsupported(Exception):
    """The emulator does not model something that the kernel uses, so nothing was shown."""


class Fault(Exception):
    """The kernel went wrong."""
