import numpy as np
import pytest
import torch

from onetake.conditioning.text import open_encoder
from onetake.conditioning.text_projection import (
    HEADS,
    MEASURES,
    TextProjection,
    fit_projection,
    summary,
    with_fillers,
)
from onetake.config.schema import TextSettings
from onetake.data.phantom_captions import EF_EDGES, draw_caption
from onetake.errors import ModelError
from onetake.models.text_encoder import mean_vector


def sentences(grades, words, length):
    """Word 0, 1 or 2 gives the grade, at any place among others that say nothing."""
    numbers = torch.randint(3, len(words), (len(grades), length))
    numbers[torch.arange(len(grades)), torch.randint(length, (len(grades),))] = grades
    return list(words[numbers])


@pytest.fixture(scope="module")
def fitted():
    torch.manual_seed(0)
    words, sizes = torch.randn(60, 48), torch.rand(400)
    summaries = torch.randn(400, 3, 6)
    summaries[:, 1, 3] = sizes
    return fit_projection(sentences((3 * sizes).long(), words[:30], 6), summaries), words, sizes, summaries


def test_the_one_measure_is_what_the_words_grade(fitted):
    reading, _, sizes, summaries = fitted
    numbers = reading.of_clips(summaries, torch.zeros(400, 48))
    assert abs(np.corrcoef(numbers[:, 0], sizes)[0, 1]) > 0.97 and not numbers[:, 1:MEASURES].any()
    assert reading.unexplained == [pytest.approx(1 / 9, abs=0.07)]  # a third of the range is left


def test_a_longer_sentence_of_new_words_reads_as_a_known_one_does(fitted):
    reading, words, sizes, summaries = fitted
    sign = np.sign(np.corrcoef(reading.measures(summaries.flatten(1))[:, 0], sizes)[0, 1])
    grades = torch.arange(60) % 3
    read = torch.stack([reading.of_text(each)[0] for each in sentences(grades, words, 15)])
    assert torch.equal(torch.bucketize(sign * read, torch.tensor([-1, 1]) / 3**0.5), grades)


def test_the_wordings_of_one_grade_read_alike():
    try:
        encoder = open_encoder(TextSettings().encoder, None)
    except ModelError as error:
        pytest.skip(str(error))
    rng, summaries = np.random.default_rng(0), torch.zeros(400, 3, 6)
    efs = rng.uniform(19, 76, 400)
    summaries[:, 1, 3] = torch.from_numpy(efs)
    captions, fillers = [draw_caption(rng, 460, ef) for ef in efs], encoder.common_words()
    tokens = list(encoder(captions))
    reworded = [list(encoder([with_fillers(each, fillers, rng) for each in captions])) for _ in range(3)]
    reading, grades = fit_projection(tokens, summaries, reworded), np.digitize(efs, EF_EDGES)
    read = torch.stack([reading.of_text(each)[0] for each in tokens])
    # A grade is 1.15 wide. Heads that do not saturate scatter by 0.14.
    assert np.mean([read[grades == grade].std() for grade in range(3)]) < 0.1


def test_a_stored_reading_without_saturation_stays_linear(fitted):
    reading, words = fitted[:2]
    stored, token = TextProjection.model_validate(reading.model_dump(exclude={"saturates"})), words[:1]
    values = reading.heads(token / token.norm())[0, HEADS:]
    assert stored.of_text(token)[0] == pytest.approx(reading.expected(values).item(), rel=1e-4)


def test_guidance_narrows_the_draw_as_it_narrows_a_gaussian(fitted):
    reading, words = fitted[:2]
    numbers, (variance,) = reading.of_text(words[:4]), reading.unexplained
    for weight in (1, 4):
        drawn = reading.drawn(numbers, torch.ones(1, MEASURES), weight)[0] - numbers
        assert drawn[0] ** -2 == pytest.approx(weight / variance + 1 - weight, rel=1e-3)
        assert not drawn[1:].any()


def test_a_summary_shows_a_size_wherever_the_thing_lies():
    def histogram(side, corner):
        window = torch.ones(1, 2, 32, 32)
        window[:, 0, corner : corner + side, corner : corner + side] = -1
        return summary(window)[0, :24].view(3, 8)[:, 4]

    assert torch.allclose(histogram(8, 0), histogram(8, 13), atol=1e-5)
    assert histogram(16, 3).tolist() == pytest.approx([1 / 8, 1 / 4, 0], abs=1e-3)


@pytest.mark.parametrize(("clips", "captions"), [(1, 1), (6, 1), (2, 2), (6, 2)])
def test_few_clips_or_captions_give_finite_numbers_that_tell_the_captions_apart(clips, captions):
    torch.manual_seed(0)
    tokens, summaries = list(torch.eye(5)[torch.arange(clips) % captions, None]), torch.randn(clips, 3, 12)
    reading = fit_projection(tokens, summaries)
    numbers = torch.stack([reading.of_text(each) for each in tokens])
    told = reading.of_clips(summaries, torch.stack([mean_vector(each) for each in tokens]))
    assert reading.is_whole and torch.allclose(told[:, MEASURES:], numbers[:, MEASURES:], atol=1e-5)
    assert numbers.abs().max() < 5 and len(numbers.round(decimals=6).unique(dim=0)) == captions


def test_fillers_leave_a_caption_s_words_in_their_order_and_favour_common_words():
    rng, fillers = np.random.default_rng(0), [f"filler{rank}" for rank in range(100)]
    texts = [with_fillers("a small heart", fillers, rng).split() for _ in range(400)]
    assert all([word for word in text if word not in fillers] == ["a", "small", "heart"] for text in texts)
    ranks = np.array([fillers.index(word) for text in texts for word in text if word in fillers])
    assert np.mean(ranks < 9) == pytest.approx(0.5, abs=0.04)  # log 10 / log 100
    assert with_fillers("a small heart", [], rng) == "a small heart"
