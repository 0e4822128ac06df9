import time


def wait_for(condition, timeout=60, what="the condition", every=0.25):
    """The first true value of `condition()`. `what` may be a function, called only for the failure message."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for {what() if callable(what) else what}")
        time.sleep(every)
    return value
