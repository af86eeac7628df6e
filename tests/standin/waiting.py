import time


def wait_until(condition, what, timeout=120):
    """The condition's first true value. The timeout only ends a run that has already gone wrong."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(0.02)
    return value
