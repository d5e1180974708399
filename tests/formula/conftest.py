import pandas as pd
import pytest


@pytest.fixture
def data(rng):
    frame = pd.DataFrame({"x": rng.uniform(0, 2, 500), "g": rng.choice(["b", "a", "c"], 500)})
    frame["y"] = frame.x + (frame.g == "c") + (0.2 + frame.x) * rng.normal(size=500)
    return frame.assign(w=rng.uniform(1, 3, 500), firm=rng.integers(25, size=500))
