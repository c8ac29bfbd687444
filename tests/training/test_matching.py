import itertools
import math

import pytest
import torch

from onetake.training import views
from onetake.training.label_reader import LabelReader
from onetake.training.matching import FLOOR, Reference


def textbook_mmd(made, labels, real, real_labels):
    unit = torch.cdist(real, real).median()

    def mean(pairs):
        values = []
        for (a, a_label), (b, b_label) in pairs:
            squared = ((a - b) / unit).square().sum()
            values.append(
                ((-squared / 2).exp() + (-2 * squared).exp()) / 2 * (1 if a_label == b_label else 0.5)
            )
        return torch.stack(values).mean()

    ours, theirs = list(zip(made, labels, strict=True)), list(zip(real, real_labels, strict=True))
    within = sum(mean(itertools.permutations(each, 2)) for each in (ours, theirs))
    return within - 2 * mean(itertools.product(ours, theirs))


def test_rows_on_two_devices_give_the_unbiased_mmd_and_the_gradient_of_its_logarithm():
    torch.manual_seed(0)
    real, made = torch.randn(9, 3), (torch.randn(5, 3) + 2).requires_grad_()
    real_labels, labels = ((torch.arange(count) % 2).float()[:, None] for count in (9, 5))
    expected = textbook_mmd(made, labels, real, real_labels)
    reference, total = Reference(real, real_labels, [2]), 0
    for rows in torch.arange(5).split(3):
        losses, distance = reference.row_losses(made[rows], rows, made.detach(), labels)
        assert distance.item() == pytest.approx(expected.item(), rel=1e-4)
        total += losses.sum() / 5
    torch.testing.assert_close(
        *(torch.autograd.grad(each, made) for each in (total, (expected + FLOOR).log()))
    )


@pytest.mark.parametrize("view", [views.motion, views.colour_motion, views.swing, views.rhythm])
def test_padding_changes_no_view_of_time(view):
    video = torch.rand(1, 3, 12, 16, 24, generator=torch.Generator().manual_seed(0))
    padded = torch.cat([video, torch.full_like(video[:, :, :5], 9)], dim=2)
    whole, cut = (view(views.Clips(each, torch.tensor([12]), each[:, :, 0])) for each in (video, padded))
    torch.testing.assert_close(cut, whole)


def test_motion_is_the_log_of_the_change_over_each_span():
    ramp = 0.02 * torch.arange(12.0)[:, None, None].expand(1, 1, 12, 12, 12)
    found = views.motion(views.Clips(ramp, torch.tensor([12]), ramp[:, :, 0])).view(3, 4, 9)
    expected = [math.log(0.02 * lag + views.FLOOR) for lag in (1, 3, 8, 0)]  # a ramp does not accelerate
    torch.testing.assert_close(found, torch.tensor(expected)[:, None].expand(3, 4, 9), atol=1e-4, rtol=0)


def test_the_reader_pulls_towards_labels_that_real_clips_show_and_leaves_the_others_alone():
    torch.manual_seed(0)
    features, unrelated = torch.randn(200, 2), torch.randn(200)
    reader = LabelReader(features[:, None], torch.stack([features[:, 0], unrelated], dim=1), [0, 0])
    made = torch.zeros(3, 2, requires_grad=True)
    asked = torch.tensor([[1.0, 1], [-1, 1], [torch.nan, 1]])
    reader.losses(made[:, None], asked, lambda rows: (rows.detach(), None)).sum().backward()
    expected = -2 * torch.tensor([[1.0, 0], [-1, 0], [0, 0]]) / (2 / 3)  # of the squared error over its mean
    torch.testing.assert_close(made.grad, expected, atol=0.1, rtol=0)


def test_ridges_tell_a_bright_line_from_a_dark_one_and_from_its_pixels_scattered():
    line = torch.zeros(32, 32)
    line[13] = 0.5
    scattered = line.flatten()[torch.randperm(1024, generator=torch.Generator().manual_seed(0))].view(32, 32)
    frames = torch.stack([line, line.roll(8, 0), -line, scattered])[:, None]
    features = views.ridges(views.Clips(frames[:, :, None], torch.ones(4), frames))
    moved, dark, mottled = (features[1:] - features[0]).norm(dim=1)
    assert moved < 1e-3 and dark > 1 and mottled > 1


def test_a_red_spot_that_is_as_bright_as_its_ground_is_seen_in_colour_alone():
    video = torch.zeros(2, 3, 9, 32, 32)
    for frame in range(9):
        video[0, :, frame, 8:12, 2 * frame : 2 * frame + 4] = torch.tensor([0.5, -0.5, 0])[:, None, None]
    clips = views.Clips(video, torch.tensor([9, 9]), video[:, :, 4])
    for grey, colour in ((views.motion, views.colour_motion), (views.ridges, views.colour_spots)):
        assert torch.dist(*grey(clips)) == 0 and torch.dist(*colour(clips)) > 1


def shifts_of(video, lengths=None):
    """(B, scales and spans, axes, the log share and the direction)."""
    lengths = torch.tensor(lengths or [video.shape[1]] * len(video))
    return views.shifts(views.Clips(video[:, None], lengths, video[:, None, 0])).view(len(video), -1, 2, 2)


def test_a_shift_explains_all_of_a_sliding_wave_and_little_of_one_that_fades():
    x, t = torch.arange(64.0).expand(64, 64), torch.arange(17.0)[:, None, None]
    right, left = ((0.3 * x - speed * t).sin() / 2 for speed in (0.05, -0.05))
    found = shifts_of(torch.stack([right, left, right.mT, (0.3 * x).sin() * (0.5 - t / 50)]))
    shares, directions = found[..., 0].exp(), found[..., 1] / views.DIRECTION_WEIGHT
    for row, axis, sign in ((0, 1, -1), (1, 1, 1), (2, 0, -1)):
        assert shares[row, :, axis].min() > 0.95 and shares[row, :, 1 - axis].max() < 0.01
        assert (sign * directions[row, :, axis]).min() > 0.95
    assert shares[3].max() < 0.05 and directions[3].abs().max() < 0.1


def test_shifts_do_not_see_padding():
    video = torch.rand(1, 17, 24, 40, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(shifts_of(video, [10]), shifts_of(video[:, :10]))


@pytest.mark.parametrize("shape", [(1, 8, 8), (2, 8, 24), (9, 16, 8)])
def test_every_view_of_the_smallest_colour_clips_is_finite(shape):
    video = torch.rand(2, 3, *shape)
    clips = views.Clips(video, torch.tensor([shape[0]] * 2), video[:, :, 0])
    for name, view in (views.weight_free_views(3, video.device) | {"shifts": views.shifts}).items():
        assert (shape[0] == 1 and name in views.OF_TIME) or view(clips).isfinite().all(), name


def test_the_reader_is_not_content_with_two_cues_that_err_in_opposite_directions():
    torch.manual_seed(0)
    label = torch.randn(200, 1)
    reader = LabelReader((label + 0.1 * torch.randn(200, 2))[:, :, None], label, [0])
    made = torch.tensor([[[0.4], [-0.4]]], requires_grad=True)  # their mean is right
    reader.losses(made, torch.zeros(1, 1), lambda rows: (rows.detach(), None)).sum().backward()
    # Each of three readers has a third of the weight, and log(error²) has the slope 2 / error.
    torch.testing.assert_close(made.grad.flatten(), torch.tensor([2, -2]) / 0.4 / 3, atol=0.25, rtol=0)


def test_rhythm_is_the_size_of_a_beat_and_of_its_differences():
    frames, angle = 400, 2 * math.pi / 16
    video = (0.2 * (angle * torch.arange(frames)).cos())[:, None, None].expand(1, 1, frames, 6, 6)
    found = views.rhythm(views.Clips(video, torch.tensor([frames]), video[:, :, 0])).view(3, -1)[:, 0]
    # Each difference multiplies a sinusoid by 2 sin(angle / 2).
    expected = [math.log(0.2 / 2**0.5 * (2 * math.sin(angle / 2)) ** order) for order in range(3)]
    torch.testing.assert_close(found, torch.tensor(expected), atol=0.01, rtol=0)


def slope_of_the_reader(error, unknown_rows=0, exact=0):
    """In the first row of a batch. Real clips are read with an error of 0.3."""
    torch.manual_seed(0)
    label = torch.randn(300, 1)
    reader = LabelReader((label + 0.3 * torch.randn(300, 1))[:, :, None], label, [0], exact)
    made = torch.full((1 + unknown_rows, 1, 1), error, requires_grad=True)
    asked = torch.tensor([[0.0]] + [[math.nan]] * unknown_rows)
    reader.losses(made, asked, lambda rows: (rows.detach(), None)).mean().backward()
    return made.grad[0].item()


def test_rows_without_a_label_do_not_weaken_the_hold_on_the_others():
    assert slope_of_the_reader(0.5, unknown_rows=3) == pytest.approx(slope_of_the_reader(0.5), rel=0.01)
    assert slope_of_the_reader(0.5) > 1


def test_only_an_exact_label_is_held_closer_than_real_clips_show_it():
    assert slope_of_the_reader(0.2) == 0
    assert slope_of_the_reader(0.2, exact=1) == pytest.approx(2 / 0.2, rel=0.25)  # that of log(error²)
