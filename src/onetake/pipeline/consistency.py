"""What the fields of a stored spec must have in common, with one another and with the networks."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from onetake.conditioning.label_column import LabelColumn
from onetake.conditioning.labels import LabelSchema
from onetake.conditioning.retired.clusters import Clusters
from onetake.conditioning.retired.patterns import SIDE
from onetake.conditioning.retired.phases import MOMENTS, Phases
from onetake.errors import ModelError
from onetake.flows.objectives import FLOWS
from onetake.models.generators import Backbone
from onetake.models.segmenter import Segmenter
from onetake.models.tokenizers.base import Tokenizer
from onetake.pipeline.folder import COPY_AGAIN
from onetake.pipeline.spec import ModelSpec

LONGEST_WINDOW, MOST_CELLS = 100_000, 16_384


def check_spec(spec: ModelSpec, path: Path, cure: str) -> None:
    if misfit := next((name for name, fits in _checks(spec) if not fits), None):
        raise ModelError(f"{path} is damaged at spec.{misfit}. {cure}")


def check_networks(
    spec: ModelSpec, generator: object, tokenizer: object, segmenter: object, path: Path
) -> None:
    """Each network fits its own weights, so if one differs from the spec, the spec is blamed."""
    if not isinstance(generator, Backbone) or not isinstance(tokenizer, Tokenizer | None):
        raise ModelError(f"{path.parent} has a generator and a tokenizer in the wrong folders. {COPY_AGAIN}")
    fits = [generator.config.get(name, value) == value for name, value in spec.input_shape._asdict().items()]
    if tokenizer:
        fits += [tokenizer.grid.latent_channels == spec.latent_channels]
        fits += [tokenizer.grid.time_factor == spec.time_factor]
    if not all(fits):
        raise ModelError(f"{path} is damaged, or describes other networks than those beside it. {COPY_AGAIN}")
    fits = [generator.config.get("mask_channels", 0) == spec.mask_channels]
    if spec.masks:
        config = segmenter.config if isinstance(segmenter, Segmenter) else {}
        fits += [config.get("channels") == (tokenizer and tokenizer.grid.channels)]
        fits += [config.get("classes") == len(spec.masks.values)]
    if not all(fits):
        raise ModelError(f"{path} is damaged, or describes other masks than its networks have. {COPY_AGAIN}")


def _checks(spec: ModelSpec) -> Iterator[tuple[str, bool]]:
    channels = spec.latent_channels
    yield "flow.type", spec.flow.type in FLOWS
    yield "time_factor", 1 <= spec.time_factor <= LONGEST_WINDOW
    yield "latent_mean", len(spec.latent_mean) == channels > 0
    yield "latent_std", len(spec.latent_std) == channels and all(spec.latent_std)
    yield "cells", _within([side for cells in spec.cells for side in cells], 1, MOST_CELLS)
    yield "lengths", _within(spec.lengths, 1, LONGEST_WINDOW) and spec.lengths == sorted(spec.lengths)
    yield "fps", spec.fps is None or spec.fps > 0
    yield "crop", spec.crop is None or (min(spec.crop) >= 0 and min(spec.crop[2:]) > 0)
    yield "labels.conditions", all(map(_column_fits, spec.labels.conditions))
    yield "labels.cells", _histogram_fits(spec.labels)
    for name, chosen in (("clusters", spec.clusters), ("phases", spec.phases)):
        yield f"{name}.groups", chosen is None or _groups_fit(chosen, len(spec.labels.conditions))
    yield "phases", spec.phases is None or _phases_fit(spec.phases, channels)
    if rest := spec.observe.rest:
        yield "observe.rest", len(rest.pattern) == channels * SIDE**2 and spec.phases is not None
    if spec.text:
        yield "text.reading", spec.text.reading is not None and spec.text.reading.is_whole
    if scene := spec.scene:
        rows = [row for plane in scene.picture for row in plane]
        is_whole = len(scene.picture) == channels and _is_rectangle(scene.picture) and _is_rectangle(rows)
        yield "scene", is_whole and scene.gain > 0
    matrices = (*spec.whitening.forward, *spec.whitening.inverse) if spec.whitening else ()
    yield "whitening", all(len(each) == channels and _has_width(each, channels) for each in matrices)


def _within(numbers: Sequence[int], least: int, most: int) -> bool:
    return bool(numbers) and least <= min(numbers) and max(numbers) <= most


def _has_width(rows: Sequence[Sequence[object]], width: int) -> bool:
    return {len(row) for row in rows} == {width}


def _is_rectangle(rows: Sequence[Sequence[object]]) -> bool:
    return bool(rows and rows[0]) and _has_width(rows, len(rows[0]))


def _column_fits(column: LabelColumn) -> bool:
    if column.categories:
        return not column.edges
    bins = len(column.edges) - 1
    is_ordered = bins > 0 and column.edges == sorted(column.edges)
    return is_ordered and column.std > 0 and len(column.bin_means) in (0, bins)


def _histogram_fits(labels: LabelSchema) -> bool:
    if not labels.conditions:
        return True
    if not _has_width(labels.cells, len(labels.conditions) + 1):
        return False
    *cells, counts = zip(*labels.cells, strict=True)
    if labels.weights and [len(each) for each in labels.weights] != [each.size for each in labels.conditions]:
        return False

    def fits(cell: object, size: int) -> bool:
        if isinstance(cell, list) and labels.weights:  # a pool's
            return all(type(each) is int and fits(each, size) for each in cell) and max(cell, default=-1) >= 0
        return type(cell) is int and -1 <= cell < size

    in_range = (
        fits(c, each.size) for column, each in zip(cells, labels.conditions, strict=True) for c in column
    )
    is_positive = all(weight > 0 for each in labels.weights for weight in each)
    return all(in_range) and is_positive and all(type(each) is int and 0 < each <= 2**40 for each in counts)


def _groups_fit(chosen: Clusters, labels: int) -> bool:
    return (
        _within([group.cluster for group in chosen.groups], 0, chosen.most - 1)
        and _within([group.clips for group in chosen.groups], 1, 2**40)
        and _has_width([group.ranges for group in chosen.groups], labels)
    )


def _phases_fit(phases: Phases, channels: int) -> bool:
    return (
        _has_width(phases.patterns, channels * SIDE**2)
        and _has_width(phases.courses, len(phases.patterns) * MOMENTS)
        and len(phases.courses) <= phases.most
    )
