import numpy as np
import pytest
import torch

from onetake.conditioning.clusters import Clusters, Group, assign_clusters
from onetake.conditioning.labels import LabelSchema
from onetake.data.latent_cache import LatentCache, LatentClip

SCHEMA = LabelSchema.of_columns(["ef", "view"], [{"ef": -1.0, "view": "A"}, {"ef": 1.0, "view": "B"}])
NAN = float("nan")


def group(cluster, clips=1, cells=(2, 2), ef=(-2, 2), view=0, moving=True):
    return Group(cluster=cluster, clips=clips, cells=cells, moving=moving, ranges=[ef, (view, view)])


def picks(groups, ef=NAN, view=NAN):
    noise = torch.randn(4000, 4, 2, 2, 2, generator=torch.Generator().manual_seed(0))
    return (
        Clusters(most=8, groups=groups)
        .pick(noise, torch.tensor([[ef, view]] * 4000), SCHEMA.category_counts)
        .long()
    )


def test_clusters_are_drawn_in_proportion_to_their_size():
    shares = picks([group(0, 1), group(1, 3), group(2, 6)]).bincount() / 4000
    assert shares.tolist() == pytest.approx([0.1, 0.3, 0.6], abs=0.025)


def test_only_clusters_with_the_category_the_number_and_the_shape_are_drawn():
    groups = [
        group(0),
        group(1, view=1),
        group(2, ef=(-2, -1)),
        group(3, cells=(2, 3)),
        group(4, moving=False),
    ]
    assert picks(groups, ef=1.5, view=0).unique().tolist() == [0]
    assert picks(groups, view=1).unique().tolist() == [1]
    assert picks(groups).unique().tolist() == [0, 1, 2]


def test_a_sweep_keeps_its_cluster_while_that_covers_the_label():
    groups = [group(0), group(1), group(2, ef=(-2, 0))]
    before, after = picks(groups, ef=-1), picks(groups, ef=2)
    assert torch.equal(before[before < 2], after[before < 2])


def cached(cache, count, seed=0):
    """Two kinds of clip, which differ far less than their label makes clips differ."""
    rng, clips = np.random.default_rng(seed), []
    for index in range(count):
        key, ef = f"{seed}-{index}", rng.uniform(-1, 1)
        stills = 0.01 * torch.from_numpy(rng.normal(size=(2, 3, 2, 2))) + torch.tensor(
            [20 * ef, index % 2]
        ).view(2, 1, 1, 1)
        cache.write(key, {"stills": stills.half(), "starts": torch.tensor([0])})
        clips.append(LatentClip(key, key, {"ef": ef, "view": "A"}, "train", (key,), 1, 3, (2, 2)))
    return clips


def test_clusters_find_what_the_labels_do_not_explain_and_survive_new_clips(tmp_path):
    cache = LatentCache(tmp_path)
    clips = cached(cache, 24)
    first = assign_clusters(clips, cache, SCHEMA, 2, {})
    assert list(first.values()) in ([0, 1] * 12, [1, 0] * 12)
    swapped = {key: 1 - cluster for key, cluster in first.items()}
    later = assign_clusters(clips + cached(cache, 4, seed=1), cache, SCHEMA, 2, swapped)
    assert list(later.values()) == list(swapped.values())[:2] * 14


def test_a_description_covers_its_clips_without_holding_their_values(tmp_path):
    clips = cached(LatentCache(tmp_path), 3)
    groups = (
        Clusters(most=4, groups=[]).with_groups([(clip, i) for i, clip in enumerate(clips)], SCHEMA).groups
    )
    for clip, each in zip(clips, groups, strict=True):
        low, high = each.ranges[0]
        assert low < clip.labels["ef"] < high
        assert low % 0.5 == high % 0.5 == 0
