"""Writes the settings page from their types: `python docs/make_settings.py > docs/settings.md`."""

import json

from pipelines.core.settings import Section, Settings

INTRODUCTION = """\
# Settings

`dagster.toml` is kskt's one settings file; Dagster itself does not read it. kskt looks for it in
the current folder and then upward, and uses the shipped one if there is none. Later layers win: the
defaults below, the file's sections, the chosen `[profiles.NAME]`, then `--set section.key=value`.
A `--set` value is TOML or plain text, and `none` unsets. Unknown keys are refused.

| Profile | For | Has been run |
|---|---|---|
| `smoke` | tests and a quick look: the smallest models, content filters off | yes |
| `demo` | a first run on a CPU, with no key; the defaults below | yes |
| `cpu` | a hundred characters or more on a CPU | its training settings only |
| `rewards` | [distilling](rewards.md#distilling) the discriminators on a CPU | yes |
| `multilingual` | the same for Chinese and other languages | its students only |
| `gpu` | one GPU, LoRA on Qwen3-1.7B | no |
| `cluster` | the published recipe on Qwen3-4B-Thinking-2507 | [no](clusters.md#what-has-been-run) |

Profiles cap the work for each character, never the number of characters. Models are Hub names or
absolute folders. The top-level keys are `profile` and `workspace`.

<!-- Written by docs/make_settings.py. -->"""


def page():
    lines = [INTRODUCTION]
    for name, section in Settings.model_fields.items():
        if isinstance(section.default, Section):
            lines += ["", f"## {name}", "", "| Key | Default | Meaning |", "|---|---|---|"]
            for key, value in section.default.model_dump(mode="json").items():
                meaning = " ".join(type(section.default).model_fields[key].description.split())
                default = "unset" if value is None else f"`{json.dumps(value)}`"
                lines.append(f"| `{key}` | {default} | {meaning} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(page(), end="")
