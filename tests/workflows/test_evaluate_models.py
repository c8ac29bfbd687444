"""`evaluate` of checkpoints and of several runs, its files for a paper, and what it does with patients."""

import csv
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import onetake
from onetake.cli import main
from onetake.data.labels.tables import write_table
from onetake.data.phantom import draw_clip
from onetake.errors import DataError
from onetake.evaluation.generating import reconstruct
from onetake.evaluation.report.table import as_text
from onetake.evaluation.report.tables import tables
from onetake.evaluation.results import current_evaluation
from onetake.models.pixels import from_pictures, to_pictures
from tests.models.weights import shake
from tests.training.harness import saved_steps

STORED = Path(__file__).parents[1] / "stored"
QUICK = {"count": 4, "features": None, "device": "cpu"}


@pytest.fixture
def run(tiny_run, tmp_path):
    return shutil.copytree(tiny_run, tmp_path / "run")


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_another_checkpoint_never_passes_as_the_published_model(run, tmp_path):
    report = (run / "report.html").read_bytes()
    earlier = f"generator/{saved_steps(run)[0]}"
    found = onetake.evaluate(run, checkpoint=earlier, out=tmp_path / "paper", **QUICK)
    assert found.checkpoint == earlier
    assert "is not the run's published model" in found.notes[-1]
    assert ((run / "report.html").read_bytes(), (run / "evaluation.json").exists()) == (report, False)
    assert current_evaluation(run, onetake.load(run, device="cpu")) is None
    assert current_evaluation(run, onetake.load(run, device="cpu", checkpoint=earlier)) == found

    names = {path.name for path in (tmp_path / "paper").iterdir()}
    for table in ("copies", "realism", "seam-and-motion", "adherence", "usefulness", "steps"):
        assert {f"{table}.csv", f"{table}.tex"} <= names
    assert {"usefulness.pdf", "usefulness.png", "summary.txt", "evaluation.json"} <= names
    methods, sources = ((tmp_path / "paper" / x).read_text() for x in ("methods.tex", "references.bib"))
    for words in ("12 training clips and 4 validation clips", "32x32", "PyTorch 2", "conditioned on ef and"):
        assert words in methods
    assert "Muon, with a peak learning rate of 0.0045" in methods
    assert set(re.findall(r"cite\{(\w+)", methods)) == set(re.findall(r"@\w+\{(\w+)", sources))
    assert str(tmp_path) not in methods
    row, kernel = rows_of(tmp_path / "paper" / "realism.csv")[0], found.realism["texture"]["generated"].kernel
    assert [float(row[f"kernel distance{end}"]) for end in ("", " low", " high")] == list(
        vars(kernel).values()
    )


def test_runs_side_by_side(run, tmp_path, capsys):
    old = shutil.copytree(STORED / "v1", tmp_path / "v1")
    onetake.train(old / "clips", old / "run")  # which tells it where its clips are now
    arguments = [
        "evaluate",
        run,
        old / "run",
        "--count",
        4,
        "--features",
        "none",
        "--out",
        tmp_path / "paper",
    ]
    with pytest.raises(SystemExit) as ended:
        main([str(each) for each in arguments])
    assert not ended.value.code
    printed = capsys.readouterr().out
    assert "judged against different real clips" in printed
    rows = rows_of(tmp_path / "paper" / "side-by-side.csv")
    assert [row["model"] for row in rows] == [str(run), str(old / "run")]
    for row in rows:
        stored = json.loads(Path(row["model"], "evaluation.json").read_bytes())
        assert stored == json.loads(
            (tmp_path / "paper" / f"model-{row['number']}" / "evaluation.json").read_bytes()
        )
        worst = max(sets["generated"]["kernel"]["value"] for sets in stored["realism"].values())
        assert (float(row["worst kernel distance"]), float(row["flagged"])) == (
            worst,
            stored["copies"]["share"],
        )
    assert (tmp_path / "paper" / "realism-against-copies.png").read_bytes().startswith(b"\x89PNG")


def test_an_evaluation_of_the_first_release_still_shows(tmp_path):
    old = shutil.copytree(STORED / "v1", tmp_path / "v1")
    shutil.copy(Path(__file__).with_name("evaluation-v1.json"), old / "run" / "evaluation.json")
    onetake.train(old / "clips", old / "run")
    found = current_evaluation(old / "run", onetake.load(old / "run", device="cpu"))
    text, page = (
        as_text(found.summary, tables(found)),
        (old / "run" / "report.html").read_text(encoding="utf-8"),
    )
    kernel = found.realism["texture"]["generated"].kernel
    for shown in ("Label adherence", f"{kernel.value:.2f} [{kernel.low:.2f}, "):
        assert shown in text
        assert shown in page


def test_a_network_that_an_earlier_release_trained_against_gives_no_good_verdict(tmp_path):
    old = shutil.copytree(STORED / "v2", tmp_path / "v2")
    dinov2 = transformers.Dinov2Config(
        hidden_size=16, num_hidden_layers=1, num_attention_heads=2, patch_size=4
    )
    transformers.Dinov2Model(dinov2).save_pretrained(tmp_path / "copy")
    found = onetake.evaluate(old / "run", **QUICK | {"features": tmp_path / "copy"})
    assert (found.trained_against, found.has_fair_network) == (["appearance"], False)
    assert "Give --features a ResNet" in (old / "run" / "report.html").read_text(encoding="utf-8")


def test_folds_are_pooled_so_that_each_patient_is_tested_once(clips, tmp_path, caplog):
    options = {"condition": "view", "preset": "tiny", "steps": 2, "device": "cpu"}
    runs = [onetake.train(clips, tmp_path / f"{k}", fold=f"{k}/2", **options) for k in (1, 2)]
    *each, pooled = onetake.evaluate(runs, out=tmp_path / "paper", **QUICK)
    assert [(found.reference, found.folds) for found in (*each, pooled)] == [("test", 0)] * 2 + [("test", 2)]
    assert sorted(found.usefulness_studies[0].test_clips for found in (*each, pooled)) == [7, 8, 15]
    right = [x.adherence[0].real.accuracy * x.adherence[0].real.clips for x in (*each, pooled)]
    assert right[2] == pytest.approx(right[0] + right[1])
    assert "dealt into 2 folds" in (tmp_path / "paper" / "methods.tex").read_text()

    again = shutil.copytree(runs[0], tmp_path / "again")
    assert [found.folds for found in onetake.evaluate([runs[0], again], **QUICK)] == [0, 0]
    assert "share test patients" in caplog.text


def test_reconstructions_have_the_speckle_that_generated_clips_have(tiny_run):
    pipe, flat = onetake.load(tiny_run, device="cpu"), np.full((9, 32, 32, 1), 128, np.uint8)
    shake(pipe.tokenizer.detail, 0.1)
    plain = to_pictures(pipe.tokenizer.decode(pipe.tokenizer.encode(from_pictures(flat)[None]))[0]) / 1.0
    latents = pipe.tokenizer.encode(from_pictures(flat)[None])
    noise = torch.randn(latents.shape, generator=torch.Generator().manual_seed(0))
    speckle = (to_pictures(pipe.tokenizer.decode(latents, noise=noise)[0]) - plain).std()
    first, second = reconstruct(pipe.tokenizer, [flat, flat], 0)
    assert speckle > 0.5
    assert (first - plain).std() == pytest.approx(speckle, rel=0.2)
    assert (first != second).any()


def test_the_study_tests_on_patients_who_were_never_trained_on(tmp_path):
    (data := tmp_path / "data").mkdir()
    patients = "aabbccdd" + "deeffgg"
    rows = [
        {"path": f"{at}.npy", "grade": at % 3, "patient": patient, "split": "train" if at < 8 else "val"}
        for at, patient in enumerate(patients)
    ]
    for at in range(len(rows)):
        np.save(data / f"{at}.npy", draw_clip(np.random.default_rng(at), 50, 5))
    write_table(data / "labels.csv", rows)
    run = onetake.train(
        data, tmp_path / "run", condition=["grade"], group="patient", preset="tiny", steps=2, device="cpu"
    )
    sizes = []

    def predictor(clips, values, label):
        sizes.append(len(clips))
        assert set(values) <= {0, 1, 2}
        return lambda clip: 1

    (study,) = onetake.evaluate(run, predictor=predictor, **QUICK).usefulness_studies
    assert (study.test_patients, study.test_clips, sizes) == (3, 6, [8, 64, 72])
    assert study.scores["synthetic"]["weighted kappa"].value == pytest.approx(0)
    assert study.scores["synthetic"]["mean absolute error"].value == pytest.approx(2 / 3)

    sizes.clear()
    (study,) = onetake.evaluate(run, predictor=predictor, augment="grade=2", **QUICK).usefulness_studies
    assert (list(study.scores), study.metric, sizes) == (["real", "repeated", "both"], "F1 of 2", [8, 10, 10])

    write_table(data / "labels.csv", [row | {"grade": "mild"} for row in rows])
    with pytest.raises(DataError, match="'grade' now holds words, such as 'mild'"):
        onetake.evaluate(run, **QUICK)
