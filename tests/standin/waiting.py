import time


def wait_until(condition, what, timeout=120):
    """The condition's first true value. The timeout only ends a run that has already gone wrong."""
    start = time.monotonic()
    while not (value := condition()):
        if (waited := time.monotonic() - start) > timeout:
            raise TimeoutError(f"waited {timeout} s for {what}")
        # Most waits are over in milliseconds, and a long one should not keep a processor busy.
        time.sleep(min(0.003 + waited / 20, 0.1))
    return value
