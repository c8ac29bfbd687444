"""A model that has passed the gate, with its card, to a folder or to the Hub."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from huggingface_hub import HfApi, metadata_load, metadata_save

from onetake.errors import ConfigError
from onetake.pipeline import folder
from onetake.pipeline.card import GRAPH, GraphNotes, is_unedited, model_card
from onetake.pipeline.gate import cleared
from onetake.system.hub import CARD
from onetake.system.scratch import temporary_folder
from onetake.system.storage import write_json, write_text

if TYPE_CHECKING:
    from onetake.pipeline.video_pipeline import VideoPipeline

logger = logging.getLogger(__name__)

EVALUATION_FILE = "evaluation.json"
SECOND_CARD = "MODEL_CARD.md"  # beside a README of the user's
OF_EARLIER_WEIGHTS = (GRAPH, EVALUATION_FILE)


def save(
    pipe: "VideoPipeline",
    path: Path,
    publish: str | Sequence[str],
    force: bool,
    add_graph: "Callable[[VideoPipeline, Path], GraphNotes] | None" = None,
) -> None:
    """Replace an earlier model in `path` with all that described it, and leave other files alone."""
    public, review, objections = cleared(pipe, publish, force)
    earlier = [path / name for name in OF_EARLIER_WEIGHTS if (path / name).exists()]
    if earlier and not (path / folder.INDEX).exists():
        raise ConfigError(
            f"Saving would replace {earlier[0]}, which is of no model there. Give a new folder."
        )
    public.write(path)
    for file in earlier:
        file.unlink()
    if review.credits:  # so that an export of this export names them too
        credits = [each.model_dump() for each in review.credits]
        write_json(path / folder.INDEX, folder.read_json(path / folder.INDEX) | {"credits": credits})
    if review.history.evaluation_for:
        write_json(path / EVALUATION_FILE, review.history.evaluation_for(public))
    card, graph = path / CARD, add_graph(public, path) if add_graph else None
    if card.exists() and not is_unedited(card):
        logger.warning("%s is kept, and may describe other weights. The new card is %s.", card, SECOND_CARD)
        card = path / SECOND_CARD
    write_text(card, model_card(public, review, objections, graph))


def push(
    pipe: "VideoPipeline",
    repo_id: str,
    publish: str | Sequence[str],
    force: bool,
    private: bool,
    token: str | None,
    subfolder: str | None,
    commit: dict[str, Any],
) -> str:
    """From a folder of its own, so that nothing but the model goes up, in one commit."""
    with temporary_folder() as staging:
        save(pipe, staging, publish, force)
        hub = HfApi(token=token)
        repo_id = hub.create_repo(repo_id, private=private, exist_ok=True).repo_id
        if private and not hub.model_info(repo_id).private:  # creating leaves one that exists as it is
            raise ConfigError(
                f"{repo_id} exists and is public, so nothing was uploaded. Make it private, give another id, "
                "or give private=False to publish the model."
            )
        if hub.file_exists(repo_id, name := f"{subfolder}/{CARD}" if subfolder else CARD):
            # The owner's header stays, since it holds the licence and the terms of access.
            header = metadata_load(hub.hf_hub_download(repo_id, name)) or {}
            metadata_save(staging / CARD, (metadata_load(staging / CARD) or {}) | header)
        networks = [
            f"{n}/{file}" for n in ("tokenizer", "segmenter") for file in ("config.json", folder.WEIGHTS)
        ]
        stale = [*OF_EARLIER_WEIGHTS, SECOND_CARD, *networks]  # unless they are uploaded anew
        return hub.upload_folder(
            repo_id=repo_id, folder_path=staging, path_in_repo=subfolder, delete_patterns=stale, **commit
        )
