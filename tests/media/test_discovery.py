import pickle

import pytest

from onetake.errors import DataError
from onetake.media import Source, discover, read_video


def make(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(b"x")
    return root


def test_junk_tables_and_runs_are_ignored(tmp_path):
    make(tmp_path, ".DS_Store", "._clip.mp4", "Thumbs.db", "__MACOSX/a.mp4", ".git/a.mp4", "labels.csv")
    make(tmp_path, "run/config.yaml", "run/cache/a.npy", "run/previews/a.mp4", "out/.onetake", "out/a.mp4")
    make(tmp_path, "kept/config.yaml", "kept/a.mp4", "10.mp4", "9.mp4", "0000.npy", "0001.npy", "list.m3u8")
    sources, skipped = discover(tmp_path)
    names = ["0000.npy", "0001.npy", "9.mp4", "10.mp4", "kept/a.mp4"]
    assert sources == [Source(tmp_path / name) for name in names]
    assert [file.path for file in skipped] == ["list.m3u8"]
    assert discover(tmp_path / "out")[0] == [Source(tmp_path / "out/a.mp4")]


@pytest.mark.parametrize(
    ("names", "clips"),
    [
        ("f10 f9 f11", ["f9 f10 f11"]),
        ("0 5 10 15", ["0 5 10 15"]),
        ("f1 f2 f4 cover", ["f1 f2 f4", "cover"]),
        ("w1_t1_c0 w1_t2_c0 w2_t1_c0 w2_t2_c0", ["w1_t1_c0 w1_t2_c0", "w2_t1_c0 w2_t2_c0"]),
        ("cat dog", ["cat", "dog"]),
        ("IMG_3 IMG_17 IMG_950", ["IMG_3", "IMG_17", "IMG_950"]),
    ],
)
def test_numbered_pictures_make_clips_and_others_stills(tmp_path, names, clips):
    sources, _ = discover(make(tmp_path, *(f"{name}.png" for name in names.split())))
    assert [" ".join(path.stem for path in source.paths) for source in sources] == clips
    assert pickle.loads(pickle.dumps(sources)) == sources


def test_links_are_followed_once(tmp_path):
    make(tmp_path, "data/a.mp4", "elsewhere/b.mp4")
    for name, target in [("circle", "data"), ("more", "elsewhere"), ("broken.mp4", "nothing")]:
        (tmp_path / "data" / name).symlink_to(tmp_path / target)
    sources, skipped = discover(tmp_path / "data")
    assert [source.path.name for source in sources] == ["a.mp4", "b.mp4"]
    assert [file.path for file in skipped] == ["broken.mp4"]


def test_read_video_wants_one_clip(tmp_path):
    with pytest.raises(DataError, match="no file or folder"):
        read_video(tmp_path / "absent.mp4")
    with pytest.raises(DataError, match="2 separate clips"):
        read_video(make(tmp_path, "a.mp4", "b.mp4"))
