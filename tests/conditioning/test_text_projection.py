import numpy as np
import pytest
import torch

from onetake.conditioning.text_projection import fit_projection


def test_the_first_number_is_the_faint_direction_that_the_pictures_show():
    torch.manual_seed(0)
    shown, vectors = torch.randn(500), torch.randn(500, 30)
    vectors[:, 7] = 0.3 * shown
    summaries = torch.randn(500, 2, 12)
    summaries[:, 1, 3] += 3 * shown
    projection, offset = fit_projection(vectors[:400], summaries[:400])
    numbers = vectors[400:].double() @ projection.T + offset
    assert abs(np.corrcoef(numbers[:, 0], shown[400:])[0, 1]) > 0.95
    assert numbers[:, 0].std() > 0.7 and numbers[:, 1:].std(0).max() < 0.35


@pytest.mark.parametrize(("clips", "captions"), [(1, 1), (6, 1), (2, 2), (6, 2)])
def test_few_clips_or_captions_give_finite_numbers_that_tell_the_captions_apart(clips, captions):
    vectors = torch.eye(5)[torch.arange(clips) % captions]
    projection, offset = fit_projection(vectors, torch.randn(clips, 2, 12))
    numbers = vectors.double() @ projection.T + offset
    assert numbers.abs().max() < 5 and len(numbers.round(decimals=6).unique(dim=0)) == captions
