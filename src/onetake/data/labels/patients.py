"""Keep each patient on one side of the split. No value from a header leaves memory."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress

from onetake.data.labels.cells import group_key
from onetake.data.labels.splits import Split
from onetake.data.names import PATIENT_IN_NAME
from onetake.data.wording import listed
from onetake.errors import DataError
from onetake.media import Source
from onetake.media.readers import module_of_clip

Patients = dict[str, list[str | None]]  # by where they are named, each clip's


def header_patients(named: Mapping[str, Source]) -> dict[str, str]:
    """By clip. They are read anew each time, since even a digest of a short number gives it away."""
    files = {
        name: source.path / source.files[0] if source.files else source.path for name, source in named.items()
    }
    files = {name: path for name, path in files.items() if module_of_clip(path.name) == "dicom"}
    if not files:
        return {}
    from onetake.media.readers.dicom_headers import patient_of

    found = {}
    for name, path in files.items():
        with suppress(DataError, OSError):  # the probe gives the reason
            found[name] = patient_of(path)
    return found


def known_patients(names: Sequence[str], columns: Patients, in_headers: Mapping[str, str]) -> Patients:
    named = {f"the column '{name}'": cells for name, cells in columns.items()}
    named["the paths"] = [found[2] if (found := PATIENT_IN_NAME.search(name)) else None for name in names]
    named["the DICOM headers"] = [in_headers.get(name) for name in names]
    return {where: [group_key(cell) if cell else None for cell in cells] for where, cells in named.items()}


def by_patient(groups: Sequence[str], patients: Patients) -> tuple[list[str], list[str]]:
    """Join the groups that share a patient, under the first one's name. Also names the sources used."""
    joined, used = list(groups), list[str]()
    for where, cells in patients.items():
        leaders, firsts = {group: group for group in joined}, dict[str, str]()
        for group, patient in zip(joined, cells, strict=True):
            if patient:
                leaders[_leader(leaders, group)] = _leader(leaders, firsts.setdefault(patient, group))
        wider = [_leader(leaders, group) for group in joined]
        # One patient for all leaves nothing to split by, and is mostly an anonymiser's placeholder.
        if len(firsts) > 1 and 1 < len(set(wider)) < len(leaders):
            joined, used = wider, [*used, where]
    return joined, used


def _leader(leaders: dict[str, str], group: str) -> str:
    while leaders[group] != group:
        group = leaders[group]
    return group


def leak_notes(
    names: Sequence[str],
    patients: Patients,
    splits: Sequence[Split],
    given: Sequence[Split | None],
    is_grouped: bool,
) -> list[str]:
    """At most one, of patients who are on both sides all the same."""
    for where, cells in patients.items():
        sides: dict[str, dict[bool, int]] = defaultdict(dict)
        for clip, (patient, split) in enumerate(zip(cells, splits, strict=True)):
            if patient:
                sides[patient].setdefault(split == "train", clip)
        divided = [sorted(clips.values()) for clips in sides.values() if len(clips) > 1]
        if not divided:
            continue
        if len(sides) == 1 and all(cells):
            if is_grouped:  # an anonymiser gave everybody one name, and the user knows better
                continue
            return [
                f"By {where}, all clips are of one patient, so the held-out ones flatter the scores. "
                "If they are of several, give --group with a column that tells them apart."
            ]
        cure = "A new run without --group keeps them together."
        if any(given[one] and given[other] for one, other in divided):
            cure = "The split was given, so mend it in its table or folders."
        pairs = listed([f"{names[one]} with {names[other]}" for one, other in divided], 3)
        count = "1 patient is" if len(divided) == 1 else f"{len(divided):,} patients are"
        return [f"By {where}, {count} on both sides of the split, which flatters the scores: {pairs}. {cure}"]
    return []
