import numpy as np
import pytest

from onetake.data import phantom


@pytest.fixture(scope="session")
def phantoms():
    """320 independent clips of 12 frames, and their ejection fractions."""
    rng = np.random.default_rng(0)
    fractions = rng.uniform(*phantom.EF_RANGE, 320).tolist()
    return [phantom.draw_clip(rng, ef, 12) for ef in fractions], fractions
