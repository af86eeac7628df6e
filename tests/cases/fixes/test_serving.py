import numpy as np
import serving


def test_score():
    assert serving.score(np.ones(64), batch_size=2).all()


def test_predict():
    x = np.ones(6)
    assert serving.predict(x).shape == x.shape
