import os

import jax


def test_writes_into_the_tree():
    os.mkdir(f"made-{jax.device_count() > 0}")
