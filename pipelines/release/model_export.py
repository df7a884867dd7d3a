"""A plain model as a folder for other servers: its weights, a card, and the characters' prompts."""

import json
import tempfile
from collections.abc import Sequence
from itertools import accumulate, takewhile
from pathlib import Path
from typing import Any

import torch

from kskt.chat import Renderer
from kskt.loading import load, save
from pipelines.core import context, retrieval, user_names
from pipelines.core.errors import UsageError
from pipelines.core.files import share_weights
from pipelines.core.records import Character
from pipelines.core.settings import Persona, Settings
from pipelines.release import export_card, gguf_file, templates
from pipelines.release.export_card import Plain

USER = "{{user}}"
OLLAMA_CONTEXT = 8192  # Ollama sets memory aside for all of it.


def _marker(folder: Path, form: str) -> Path:
    """It lists the files of an export, so that the next one replaces those and no others."""
    return folder / f".kskt-export-{form}"


def check_folder(folder: Path, form: str) -> None:
    if folder.is_file() or (any(folder.glob("*")) and not _marker(folder, form).exists()):
        raise UsageError(
            f"{folder} is not empty and is not an export in the format {form}. "
            "Choose another folder."
        )
    folder.parent.mkdir(parents=True, exist_ok=True)


def write_model(
    plain: Plain,
    cast: Sequence[Character],
    settings: Settings,
    folder: Path,
    form: str,
    quantize: str | None = None,
) -> list[str]:
    """The names of the files. Nothing in `folder` changes until all have been written."""
    check_folder(folder := folder.resolve(), form)
    dtype: Any = torch.bfloat16 if form == "hf" else "auto"
    model, renderer = load(plain.source, dtype, torch.device("cpu"))
    # A backbone that was never taught to think would be ruined by an open thinking block.
    can_think = getattr(model.config, "psy_cot", "<think>" in renderer.tokenizer.chat_template)
    think = settings.sampling.think and can_think
    renderer.tokenizer.chat_template = templates.jinja(renderer, think=think)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=folder.parent) as scratch:
        draft, gguf = Path(scratch), None
        if form == "hf":
            _write_hf(model, renderer, draft)
        else:
            gguf = gguf_file.write(model, renderer, draft, quantize).name
            modelfile = _modelfile(gguf, model.config, renderer, settings, think=think)
            (draft / "Modelfile").write_text(modelfile, "utf-8")
        prompts = [prompt_of(character, plain.persona) for character in cast]
        listed = json.dumps(prompts, indent=1, ensure_ascii=False)
        (draft / "characters.json").write_text(f"{listed}\n", "utf-8")
        (draft / "README.md").write_text(export_card.write(plain, gguf, think=think), "utf-8")
        return _moved(draft, folder, _marker(folder, form))


def _moved(draft: Path, folder: Path, marker: Path) -> list[str]:
    names = sorted(file.name for file in draft.iterdir())
    folder.mkdir(exist_ok=True)
    earlier = set(marker.read_text().splitlines()) if marker.exists() else set()
    for file in folder.iterdir():
        if file.name in earlier - set(names):
            file.unlink()
    marker.write_text("\n".join(names))
    for name in names:
        (draft / name).replace(folder / name)
    return names


def _write_hf(model: Any, renderer: Renderer, folder: Path) -> None:
    vars(model.config).pop("auto_map", None)
    save(model, renderer, folder)
    share_weights(folder, like="config.json")
    _for_transformers_4(folder)


def _for_transformers_4(folder: Path) -> None:
    """Servers may still run it. It would take a default for the rotary base without a word."""
    files = folder / "config.json", folder / "tokenizer_config.json"
    config, tokenizer = (json.loads(file.read_bytes()) for file in files)
    config["torch_dtype"] = "bfloat16"
    if "rope_theta" in (rope := config.get("rope_parameters") or {}):
        config["rope_theta"] = rope["rope_theta"]
        config |= {"rope_scaling": rope} if rope["rope_type"] != "default" else {}
    if isinstance(tokenizer.get("extra_special_tokens"), list):
        tokenizer["additional_special_tokens"] = tokenizer.pop("extra_special_tokens")
    if tokenizer["tokenizer_class"] == "TokenizersBackend":
        tokenizer["tokenizer_class"] = "PreTrainedTokenizerFast"
    for file, described in zip(files, (config, tokenizer), strict=True):
        file.write_text(f"{json.dumps(described, indent=2)}\n")


def _modelfile(
    gguf: str, config: Any, renderer: Renderer, settings: Settings, *, think: bool
) -> str:
    parameters = {
        "stop": renderer.tokenizer.decode([renderer.terminator]),
        "temperature": settings.sampling.temperature,
        "repeat_penalty": 1,
        "num_ctx": min(config.max_position_embeddings, settings.serving.context or OLLAMA_CONTEXT),
    }
    lines = [
        f"FROM ./{gguf}",
        f'TEMPLATE """{templates.ollama(renderer.tokenizer, think=think)}"""',
    ]
    lines += [f"PARAMETER {name} {json.dumps(value)}" for name, value in parameters.items()]
    return "\n".join(lines) + "\n"


def prompt_of(character: Character, options: Persona) -> dict[str, Any]:
    """`system` is all that stays the same between turns. The rest is for a message to call up."""
    user, about = USER if character.names_user else None, character.about
    if len(about) > options.max_chars:
        growing = accumulate(retrieval.sentences_of(about), "{} {}".format)
        fitting = takewhile(lambda text: len(text) <= options.max_chars, growing)
        about = max(fitting, key=len, default=about[: options.max_chars])
    constant = [entry for entry in character.lore if entry.constant]
    steady = character.model_copy(update={"description": about, "lore": constant})
    (system,), _ = context.build(steady, [], options, user=user)

    def named(text: str) -> str:
        return user_names.filled_in(text, character, user)

    return {
        "name": character.name,
        "system": system.content,
        "greetings": list(map(named, character.greetings)),
        "description": named(character.about),
        "lore": [{"keys": e.keys, "text": named(e.text)} for e in character.lore if not e.constant],
    }
