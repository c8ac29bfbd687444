import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from onetake.models.resampling import cell_means

SIDES = st.integers(2, 40)


@given(SIDES, SIDES, SIDES)
def test_the_products_equal_torchs_own_pooling(height, width, rows):
    images = torch.randn(2, 3, height, width, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(cell_means(images, rows), F.adaptive_avg_pool2d(images, rows))
