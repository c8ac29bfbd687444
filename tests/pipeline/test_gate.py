"""An export, a saved model, a pushed model and a folder of samples are under one rule."""

import builtins
import csv
import json
import os
import runpy
import shutil

import nibabel
import numpy as np
import pydicom
import pytest
import tifffile
from huggingface_hub import ModelCard
from PIL import Image, ImageDraw

import onetake
from onetake.cli import main
from onetake.config.sample_options import SampleOptions
from onetake.data.labels.tables import write_table
from onetake.errors import ConfigError, ModelError
from onetake.evaluation.copies.findings import Copies
from onetake.evaluation.report.verdict import after_evaluation, summarise
from onetake.evaluation.results import Evaluation, model_digest
from onetake.media import write_video
from onetake.models.pixels import from_pictures
from onetake.pipeline.gate import show_text
from onetake.system.extras import quiet_onnxruntime
from onetake.system.storage import write_json
from onetake.workflows.sample import sample
from tests.pipeline.conftest import REPO
from tests.pipeline.test_borrowed import CLIPS, LICENCE, QUICK, files_of, save_vae
from tests.workflows.conftest import STORED

pytestmark = pytest.mark.filterwarnings("ignore:The `local_dir_use_symlinks` argument")

MODEL_WAYS = ["export", "save_pretrained", "push_to_hub"]
WAYS = [*MODEL_WAYS, "sample"]


@pytest.fixture
def hand_on(hub, tmp_path_factory):
    """Gives the content of each file that leaves."""

    def hand_on(way, model, **keywords):
        out = tmp_path_factory.mktemp("out")
        if way == "export":
            onetake.export(model, out, **keywords)
        elif way == "sample":
            sample(model, out, SampleOptions(count=3, format="npy", **keywords))
        elif way == "save_pretrained":
            onetake.VideoPipeline.from_pretrained(model).save_pretrained(out, **keywords)
        else:
            hub.files.clear()
            onetake.load(model).push_to_hub(REPO, **keywords)
            return dict(hub.files)
        return files_of(out)

    return hand_on


def opening(files):
    """The card's first paragraph."""
    return (
        files["README.md"]
        .decode()
        .split("\n# " if b"---\nlib" in files["README.md"] else "# ")[1]
        .split("\n\n")[1]
    )


@pytest.fixture(scope="module")
def cohort_run(tmp_path_factory):
    """Twelve patients with three clips each, and labels that single each one out."""
    data, rows = tmp_path_factory.mktemp("cohort"), []
    for number in range(36):
        shutil.copy(CLIPS / f"{number % 10}.npy", data / f"{number}.npy")
        who = number // 3
        labels = {
            "patient": f"Subject{who}",
            "age": 30 + 4.5 * who,
            "sex": "FM"[who % 2],
            "site": "ABC"[who % 3],
        }
        rows.append({"path": f"{number}.npy", "split": "train", **labels})
    write_table(data / "labels.csv", rows)
    run = tmp_path_factory.mktemp("run")
    return onetake.train(data, run, condition=list(labels), group="patient", steps=1, **QUICK)


@pytest.mark.parametrize("way", WAYS)
def test_no_name_and_no_patients_own_row_leaves(hand_on, cohort_run, way):
    files = hand_on(way, cohort_run)
    assert [name for name, content in files.items() if b"Subject" in content] == []
    if way != "sample":
        spec = json.loads(files["model_index.json"])["spec"]
        cells, groups = spec["labels"]["cells"], (spec.get("phases") or {}).get("groups", [])
        assert len({str(group["ranges"]) for group in groups}) <= 1
        assert [(len(row[0]) >= 5, row[-1]) for row in cells] == [(True, 3 * len(row[0])) for row in cells]
    assert b"Subject" in hand_on(way, cohort_run, publish=["patient"])["README.md"]


def test_the_run_keeps_its_names_and_samples_carry_the_exports_numbers(cohort_run, tmp_path):
    (file,) = sample(cohort_run, tmp_path / "out", SampleOptions(with_=["patient=Subject7"], format="npy"))
    (row,) = csv.DictReader((tmp_path / "out/labels.csv").read_text().splitlines())
    exported = onetake.load(onetake.export(cohort_run, tmp_path / "model"))
    names = onetake.load(cohort_run).spec.labels.column("patient").categories
    assert row["patient"] == str(1 + names.index("Subject7"))
    np.testing.assert_array_equal(exported(conditions={"patient": row["patient"]}).frames[0], np.load(file))


@pytest.mark.parametrize("way", ["export", "sample"])
def test_a_group_that_is_a_number_is_hidden_too(hand_on, tmp_path, way):
    data = shutil.copytree(CLIPS, tmp_path / "data")
    write_table(data / "labels.csv", [{"path": f"{n}.npy", "id": 4711000 + n // 2} for n in range(10)])
    run = onetake.train(data, tmp_path / "run", condition="id", group="id", steps=1, **QUICK)
    assert [
        name for name, content in hand_on(way, run).items() if b"471100" in content or b"4.711" in content
    ] == []


@pytest.mark.parametrize("model", ["v1/run", "v2/run", "v2-features/sliding-rest/export"])
def test_a_stored_table_is_pooled_on_its_way_out(hand_on, model):
    spec = json.loads(hand_on("export", STORED / model)["model_index.json"])["spec"]
    assert min(row[-1] for row in spec["labels"]["cells"]) >= 5
    if len(spec["labels"]["conditions"]) > 1:
        assert len({str(group["ranges"]) for group in (spec["phases"] or {"groups": []})["groups"]}) <= 1
        assert b"fewer than 5 patients had" in hand_on("sample", STORED / model)["README.md"]


def test_a_stored_run_counts_its_patients_in_its_data(hand_on, small_grouped_run):
    def counts():
        index = json.loads(hand_on("export", small_grouped_run)["model_index.json"])
        return [row[-1] for row in index["spec"]["labels"]["cells"]]

    assert (len(counts()) > 1, min(counts()) >= 11) == (True, True)  # 5 patients: 3 whole, 2 in part
    shutil.rmtree("clips")
    assert counts() == [42]


@pytest.fixture
def small_grouped_run(tmp_path, monkeypatch):
    monkeypatch.chdir(case := shutil.copytree(STORED / "v2-features/sliding-rest", tmp_path / "case"))
    rows = list(csv.DictReader((case / "clips/labels.csv").read_text().splitlines()))
    training = sorted((row for row in rows if row["split"] == "train"), key=lambda row: row["squeeze"])
    ordered = [*training, *(row for row in rows if row not in training)]
    write_table(case / "clips/labels.csv", [row | {"who": f"p{n // 3}"} for n, row in enumerate(ordered)])
    config = case / "run/config.yaml"
    config.write_text(config.read_text().replace("group: null", "group: who"))
    return case / "run"


def judged(run, folder, **copies):
    """A copy of `run` with an evaluation, and the verdict that its report leads with."""
    run = shutil.copytree(run, folder)
    screen = {"calibration_clips": 9, "calibrated_on_held_out": True, "searched_clips": 9, "closest": []}
    found = Evaluation(model_digest=model_digest(onetake.load(run)), seed=0, device="cpu")
    found.copies = Copies(**screen, **copies) if copies else None
    found.summary = summarise(found)
    write_json(run / "evaluation.json", found.model_dump(mode="json"))
    return run, after_evaluation(found).verdict


@pytest.mark.parametrize("way", WAYS)
def test_what_the_report_says_not_to_share_is_refused_or_leads_the_card(hand_on, hub, tmp_path, way):
    run, verdict = judged(STORED / "v2/run", tmp_path / "run", share=0.9, threshold=0.8)
    assert verdict.startswith("Do not share")
    if way != "sample":
        with pytest.raises(ModelError, match=f"{verdict}.*--force"):
            hand_on(way, run)
        assert hub.is_private is None
    assert opening(hand_on(way, run, **{"force": True} if way != "sample" else {})) == f"**{verdict}**"


@pytest.mark.parametrize("copies", [{}, {"share": 0.0, "threshold": 0.999}, {"share": 0.5, "threshold": 0.8}])
def test_the_verdict_stays_with_an_export_even_of_the_first_release(tmp_path, copies):
    run, verdict = judged(STORED / "v2/run", tmp_path / "run", **copies)
    with pytest.raises(SystemExit) as stop:
        main(["export", str(run), "--out", str(out := tmp_path / "out"), "--force"])
    assert not stop.value.code
    stored = json.loads((out / "evaluation.json").read_text())
    for content in (stored, {name: value for name, value in stored.items() if name != "verdict"}):
        write_json(out / "evaluation.json", content)
        with pytest.raises(ModelError, match=verdict):
            onetake.export(out, tmp_path / "again")
    assert not (tmp_path / "again").exists()


@pytest.mark.parametrize("share", [0.9, 0.0])
def test_weights_that_were_not_evaluated_inherit_their_runs_refusal(tmp_path, share):
    run, _ = judged(STORED / "v2/run", tmp_path / "run", share=share, threshold=0.8)
    stored = json.loads((run / "evaluation.json").read_text())
    write_json(run / "evaluation.json", stored | {"model_digest": "of other weights"})
    if share:
        with pytest.raises(ModelError, match="other weights of its run may copy"):
            onetake.export(run, tmp_path / "out", checkpoint="last")
    else:
        onetake.export(run, tmp_path / "out", checkpoint="last")
    assert (tmp_path / "out").exists() == (not share)


def test_a_model_with_few_copies_passes_with_its_findings(hand_on, tmp_path):
    run, _ = judged(STORED / "v2/run", tmp_path / "run", share=0.0, threshold=0.8)
    for way in WAYS:
        card = hand_on(way, run)["README.md"]
        assert (b"No generated clips look like copies" in card, b"Do not share" in card) == (True, False)


def named_picture():
    picture = Image.new("L", (128, 128))
    ImageDraw.Draw(picture).text((8, 8), "DOE, JANE", fill=255, font_size=18)
    return np.asarray(picture)[None, :, :, None]


@pytest.fixture(scope="module")
def model_with_a_name(tmp_path_factory):
    """As the first release stored a scene under an overlay."""
    pipe = onetake.load(STORED / "v2-features/matted-scene/export")
    pipe.tokenizer.scene.data = from_pictures(named_picture().repeat(3, axis=3))[:, 0]
    pipe.tokenizer.register_to_config(size=[128, 128])
    pipe.spec = pipe.spec.model_copy(update={"cells": [(32, 32)], "scene": None})
    pipe.write(folder := tmp_path_factory.mktemp("named"))
    return folder


def test_text_that_a_stored_model_learned_stops_it(hand_on, model_with_a_name):
    with pytest.raises(ModelError, match="text was found"):
        hand_on("export", model_with_a_name)
    assert "text was found" in opening(hand_on("sample", model_with_a_name))


@pytest.mark.parametrize(
    ("count", "named", "moved", "expected"),
    [
        (40, [3, 30], [], True),
        (40, [3], [], False),
        (40, [3], [5], False),
        (2, [1], [], True),
        (9, [], [], False),
    ],
)
def test_a_find_counts_if_it_comes_back_or_cannot_be_checked(count, named, moved, expected):
    clips = np.zeros((count, 1, 128, 128, 1), np.uint8)
    clips[named], clips[moved] = named_picture(), np.roll(named_picture(), 80, axis=1)
    assert show_text(clips) == expected


def test_text_is_looked_for_in_samples_too(model_with_a_name, tmp_path, monkeypatch):
    monkeypatch.setattr("onetake.pipeline.gate._scene", lambda _: None)
    with pytest.raises(ModelError, match="text was found"):
        onetake.load(model_with_a_name).save_pretrained(tmp_path)


@pytest.mark.parametrize("way", ["export", "sample"])
def test_cards_say_what_real_pictures_a_stored_model_may_hold(hand_on, way):
    scene, plain = (
        hand_on(way, STORED / f"v2-features/{n}/run")["README.md"] for n in ("matted-scene", "sliding-rest")
    )
    assert (b"holds a real picture" in scene, b"holds a real picture" in plain) == (True, False)
    assert b"text was not blanked" in plain


@pytest.mark.parametrize("way", ["export", "sample"])
def test_cards_say_whether_training_blanked_text(hand_on, cohort_run, tmp_path, way):
    assert b"text was blanked before training" in hand_on(way, cohort_run)["README.md"]
    pipe = onetake.load(cohort_run)
    pipe.spec = pipe.spec.model_copy(update={"burned_in_text": "kept"})
    pipe.write(tmp_path)
    assert b"not blanked before training (`--keep-text`)" in hand_on(way, tmp_path)["README.md"]


def test_a_card_says_when_the_given_clip_keeps_its_text(hand_on):
    for keep_text in (False, True):
        card = hand_on("sample", STORED / "v2/run", from_=CLIPS / "0.npy", keep_text=keep_text)["README.md"]
        assert (b"not blanked in the real clip" in card) == keep_text


def test_borrowed_weights_are_named_with_their_licence_through_children_and_copies(hand_on, hub, tmp_path):
    hub.files |= files_of(save_vae(tmp_path / "vae")) | {"README.md": LICENCE}
    run = onetake.train(CLIPS, tmp_path / "run", tokenizer=REPO, steps=1, **QUICK)
    config = run / "model/tokenizer/config.json"
    write_json(
        config, {k: v for k, v in json.loads(config.read_text()).items() if k != "_credits"}
    )  # as 0.1.0
    child = onetake.train(CLIPS, tmp_path / "child", init=str(run), steps=1, **QUICK)
    exported = onetake.export(child, tmp_path / "export")
    for way, model in [*((way, run) for way in WAYS), ("export", exported)]:
        assert b"| someone/echo | openrail |" in hand_on(way, model)["README.md"], way


def test_a_vae_from_a_folder_is_credited_without_its_path(hand_on, tmp_path):
    (save_vae(tmp_path / "private-vae") / "README.md").write_bytes(LICENCE)
    run = onetake.train(CLIPS, tmp_path / "run", tokenizer=str(tmp_path / "private-vae"), steps=1, **QUICK)
    files = hand_on("export", run)
    assert b"| a folder of the author's | openrail |" in files["README.md"]
    assert not any(b"private-vae" in content for content in files.values())


def test_a_push_is_private_unless_told_otherwise(hub):
    pipe = onetake.load(STORED / "v2/run")
    pipe.push_to_hub(REPO)
    assert hub.is_private
    hub.is_private, hub.files = False, {}
    for keywords in ({}, {"private": True}):
        with pytest.raises(ConfigError, match="exists and is public"):
            pipe.push_to_hub(REPO, **keywords)
    assert not hub.files
    pipe.push_to_hub(REPO, private=False)
    assert "model_index.json" in hub.files


@pytest.mark.parametrize("subfolder", [None, "inner"])
def test_a_second_push_leaves_nothing_of_the_first_model(hub, subfolder):
    first, within = STORED / "v2-features/streaked-text-masks/export", f"{subfolder}/" if subfolder else ""
    stale = {"model.onnx": b"old", "evaluation.json": b"{}", "README.md": LICENCE + b"old card"}
    hub.files |= files_of(first, within) | {within + name: content for name, content in stale.items()}
    hub.files["notes.txt"] = b"mine"
    onetake.load(STORED / "v2/run").push_to_hub(REPO, subfolder=subfolder)
    assert set(hub.files) == {"notes.txt", f"{within}README.md", *files_of(STORED / "v2/run/model", within)}
    card = ModelCard(hub.files[f"{within}README.md"].decode())
    assert (card.data.license, card.data.library_name) == ("openrail", "onetake")
    assert ("old card" in card.text, "| view | binary | A, B |" in card.text) == (False, True)


def test_saving_again_replaces_what_described_the_first_model_but_no_edit(tmp_path):
    run, _ = judged(STORED / "v2-features/sliding-rest/run", tmp_path / "run", share=0.0, threshold=0.8)
    out, pipe = onetake.export(run, tmp_path / "out"), onetake.load(STORED / "v2/run")
    (out / "model.onnx").touch()
    pipe.save_pretrained(out)
    assert set(files_of(out)) == {"README.md", *files_of(STORED / "v2/run/model")}
    assert "| view |" in (out / "README.md").read_text()
    (out / "README.md").write_text(edited := (out / "README.md").read_text().replace("A video", "My"))
    pipe.save_pretrained(out)
    assert ((out / "README.md").read_text(), "A video" in (out / "MODEL_CARD.md").read_text()) == (
        edited,
        True,
    )


def description(file):
    if file.suffix == ".dcm":
        return pydicom.dcmread(file).SeriesDescription
    if file.suffix == ".nii":
        return nibabel.load(file).header["descrip"].item().decode()
    with tifffile.TiffFile(file) as stack:
        return stack.imagej_metadata["Info"]


@pytest.mark.parametrize(
    ("options", "words", "suffix"),
    [
        ({"strength": 0}, "are a real recording", "dcm"),
        ({"keep": "every:1"}, "are a real recording", "nii"),
        ({"keep": "first"}, "hold frames of a real clip", "tif"),
        ({"strength": 0.5}, "are edits of a real clip", "dcm"),
        ({"strength": 1}, "None is a recording", "dcm"),
    ],
)
def test_headers_and_cards_say_what_is_real(tmp_path, options, words, suffix):
    pipe = onetake.load(STORED / "v2/run")
    pipe.spec = pipe.spec.model_copy(update={"pixel_size": 0.3})
    pipe.write(model := tmp_path / "model")
    (file,) = sample(
        model, out := tmp_path / "out", SampleOptions(from_=CLIPS / "0.npy", format=suffix, **options)
    )
    is_real, card = "real" in words, (out / "README.md").read_text()
    assert words in opening(files_of(out))
    assert np.array_equal(onetake.read_video(file).frames, np.load(CLIPS / "0.npy")) == (
        "a real rec" in words
    )
    assert ("real recording" in description(file), "synthetic" in card.lower()) == (is_real, not is_real)
    assert (b"synthetic" in file.read_bytes().lower(), "0.3 mm" in card) == (not is_real, not is_real)
    assert ("`edits/` hold the real clip" in card) == ("strength" in options)
    if suffix == "dcm":
        assert ("PixelSpacing" in pydicom.dcmread(file)) == (not is_real)


def test_dicom_declares_the_text_that_its_frames_hold(tmp_path):
    for frames, declared in [(named_picture(), "YES"), (np.load(CLIPS / "0.npy"), "NO")]:
        write_video(tmp_path / "clip.dcm", frames, 10, is_real=True)
        assert pydicom.dcmread(tmp_path / "clip.dcm").BurnedInAnnotation == declared


@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
def test_onnxruntime_starts_without_its_telemetry(monkeypatch):
    plain, settings = builtins.__import__, []

    def noting(name, *arguments, **keywords):
        settings.extend([os.environ.get("ORT_DISABLE_TELEMETRY")] * (name == "onnxruntime"))
        return plain(name, *arguments, **keywords)

    quiet_onnxruntime()  # so that this test cannot start the telemetry when it fails
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    monkeypatch.setattr(builtins, "__import__", noting)
    with pytest.raises(ConfigError):
        runpy.run_module("onetake.pipeline.onnx")["write_graph"](onetake.load(STORED / "v2/run"), None, 0)
    assert settings == ["1"]
