"""The page: a player, and beside it the controls that its clip follows."""

from typing import Any

import gradio as gr
from jinja2 import Environment, PackageLoader, StrictUndefined

from onetake.pipeline import VideoPipeline
from onetake.playground.controls import build_controls

_templates = Environment(loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined)


def build_page(pipe: VideoPipeline, name: str, model: str) -> tuple[gr.Blocks, dict[str, Any]]:
    """With its controls. The player sends their values itself, with the digest `model`."""
    with gr.Blocks(title=f"{name} · Onetake", analytics_enabled=False) as page:
        _html(_rendered("header.html", name=name, size=pipe.sizes[0], fps=pipe.spec.fps))
        with gr.Row(elem_id="panes"):
            with gr.Column(scale=3, elem_id="viewer"):
                # Gradio's own player cannot be muted, and a browser starts only muted videos unasked.
                _html(_rendered("player.html"), js_on_load=_rendered("player.js", model=model))
            with gr.Column(scale=2, elem_id="controls"):
                controls = build_controls(pipe.spec)
        changes, want = [each.change for each in controls.values()], f"player.want({[*controls]}, values)"
        gr.on(
            [page.load, *changes],
            None,
            [*controls.values()],
            js=f"(...values) => {want}",
            trigger_mode="multiple",
        )
    return page, controls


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


def _html(markup: str, js_on_load: str | None = None) -> gr.HTML:
    return gr.HTML(markup, js_on_load=js_on_load, apply_default_css=False)


def _rendered(template: str, **values: Any) -> str:
    return _templates.get_template(f"{template}.jinja").render(values)
