from transformers import T5Config, T5Model, T5Tokenizer

from onetake.models.text_encoder import TextEncoder
from tests.pipeline.conftest import REPO


def test_a_vocabulary_that_is_not_cached_yet_is_downloaded_and_not_made_up(hub, tmp_path):
    """Without files, T5's tokenizer still has 104 entries."""
    words = ["<pad>", "</s>", "<unk>", "▁small", "▁heart", *(f"▁w{number}" for number in range(300))]
    tokenizer = T5Tokenizer(vocab=[(word, -1.0) for word in words])
    tokenizer.save_pretrained(tmp_path / "t5")
    sizes = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
    T5Model(T5Config(vocab_size=len(tokenizer), **sizes)).save_pretrained(tmp_path / "t5")
    hub.files |= {file.name: file.read_bytes() for file in (tmp_path / "t5").iterdir()}
    assert TextEncoder(REPO).words.tokenize("small heart") == ["▁small", "▁heart"]
