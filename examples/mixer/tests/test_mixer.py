from mixer import make_batch, mix


def test_shape_is_kept():
    x = make_batch()
    assert mix(x).shape == x.shape
