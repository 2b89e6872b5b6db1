"""`numscope.probe`."""


def probe() -> None:
    raise NotImplementedError
