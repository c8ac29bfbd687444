"""Write docs/settings.md from the schema in onetake.config.schema."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from onetake.config.presets import preset
from onetake.config.schema import RunConfig, Settings
from onetake.config.tree import checked, leaves

PAGE = Path(__file__).resolve().parents[1] / "docs" / "settings.md"
HEAD = """# Settings

Give these as `--set KEY=VALUE`, or nested in a YAML file for `--config`. Defaults are the `cpu` preset's.
`scripts/write_settings.py` writes this page from `src/onetake/config/schema.py`.
"""


def sections(model: type[Settings], prefix: str, defaults: dict[str, object]) -> Iterator[str]:
    yield f"\n## {prefix.rstrip('.') or 'The run'}\n\n| key | default | meaning |\n|---|---|---|"
    groups = {}
    for name, field in model.model_fields.items():
        key = prefix + name
        if group := _group(field):
            groups[f"{key}."] = group
        else:
            default = defaults.get(key, field.default)
            shown = "required" if field.is_required() else f"`{json.dumps(default)}`".replace('"', "")
            yield f"| `{key}` | {shown} | {field.description}{_choices(field)} |"
    for key, group in groups.items():
        yield from sections(group, key, defaults)


def _group(field: FieldInfo) -> type[Settings] | None:
    kinds = () if get_origin(field.annotation) is dict else (field.annotation, *get_args(field.annotation))
    return next((kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Settings)), None)


def _choices(field: FieldInfo) -> str:
    values = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
    return f" One of {', '.join(f'`{value}`' for value in values)}." if values else ""


def page() -> str:
    defaults = dict(leaves(checked(preset("cpu")).model_dump(mode="json")))
    return HEAD + "\n".join(sections(RunConfig, "", defaults)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
