"""The page: a player, and beside it the controls that its clip follows."""

from pathlib import Path
from typing import Any

import gradio as gr
from jinja2 import Environment, PackageLoader, StrictUndefined

from onetake.pipeline import VideoPipeline
from onetake.playground.answer import answer
from onetake.playground.controls import CONTROLS
from onetake.playground.folder import Uploads

_templates = Environment(loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined)


def build_page(pipe: VideoPipeline, name: str, uploads: Uploads, scratch: Path) -> gr.Blocks:
    def respond(request: gr.Request, *sent: Any) -> Any:
        values = [Path(each["path"]) if isinstance(each, dict) else each for each in sent]
        uploads.use(str(request.session_hash), [each for each in values if isinstance(each, Path)])
        # By this the player knows whether the controls have moved on since they asked.
        asked = [each["path"] if isinstance(each, dict) else each for each in sent]
        return {"asked": asked, **answer(pipe, controls, values, scratch)}

    def leave(request: gr.Request) -> None:
        uploads.use(str(request.session_hash), [])

    with gr.Blocks(title=f"{name} · Onetake", analytics_enabled=False) as page:
        _html(_rendered("header.html", name=name, size=pipe.sizes[0], fps=pipe.spec.fps))
        with gr.Row(elem_id="panes"):
            with gr.Column(scale=3, elem_id="viewer"):
                # Gradio's own player cannot be muted, and a browser starts only muted videos unasked.
                _html(_rendered("player.html"), js_on_load=_rendered("player.js"))
            with gr.Column(scale=2, elem_id="controls"):
                controls = [control for build in CONTROLS for control in build(pipe)]
        # Answers pass through an empty component, since Gradio would redraw the player for each.
        courier = _html(
            "",
            html_template="",
            js_on_load="watch('value', () => player.show(props.value))",
            elem_id="courier",
        )
        inputs = [each for control in controls for each in control.inputs]
        changes = [page.load, *(each.change for each in inputs)]
        # This comes first, since Gradio runs listeners in turn, and the next one waits for the server.
        gr.on(changes, None, inputs, js="(...values) => player.want(values)", trigger_mode="multiple")
        gr.on(
            changes,
            respond,
            inputs,
            courier,
            preprocess=False,  # Gradio would take a half-typed number for an error
            trigger_mode="always_last",  # a dragged slider sends one request at a time, and ends on its value
            show_progress="hidden",
        ).failure(None, js="() => player.fail()")
        page.unload(leave)
    return page


def appearance() -> dict[str, Any]:
    """Keywords of Gradio's `launch`. The default theme fetches fonts, and its hints are too pale to read."""
    theme = gr.themes.Default(
        primary_hue="blue", font=["system-ui", "sans-serif"], font_mono=["monospace"]
    ).set(
        body_text_color_subdued="*neutral_600",
        body_text_color_subdued_dark="*neutral_300",
        block_label_text_color="*neutral_600",
        block_title_text_color="*body_text_color",
        block_title_text_weight="600",
        block_info_text_size="*text_sm",
    )
    return {"theme": theme, "css": _rendered("style.css")}


def _html(markup: str, js_on_load: str | None = None, **options: Any) -> gr.HTML:
    return gr.HTML(markup, js_on_load=js_on_load, apply_default_css=False, **options)


def _rendered(template: str, **values: Any) -> str:
    return _templates.get_template(f"{template}.jinja").render(values)
