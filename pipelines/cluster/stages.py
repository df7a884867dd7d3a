"""What a training worker does: load the model and the rows, train, and save. It needs no Ray."""

import copy
import json
from collections.abc import Sequence
from typing import Any

import torch

from kskt import KSKTForCausalLM
from kskt.chat import Example, Messages, Renderer
from kskt.loading import load, save
from kskt.lora import add_lora
from kskt.trace import Completion
from kskt.training import schedule, workers
from kskt.training.dpo import DPO
from kskt.training.loop import LoopOptions, Objective, train
from kskt.training.rapo import RAPO, Prompt
from kskt.training.sft import SFT
from kskt.training.truncation import fitted, fitted_examples
from pipelines import tables
from pipelines.cluster.job import Job
from pipelines.errors import RunError
from pipelines.persona import plain
from pipelines.policy import Occasion, reward_from
from pipelines.records import Conversation, PreferencePair
from pipelines.workspace import write_text

# The objective, its steps, and the number of rows that were too long to use.
Course = tuple[Objective, list[schedule.PlannedStep], int]


def run(job: Job, device: torch.device) -> dict[str, Any]:
    """Returns the last step's metrics."""
    try:
        return _run(job, device)
    except (RunError, FloatingPointError) as error:
        if workers.rank() == 0:
            write_text(job.error_file, f"{job.objective.upper()}: {error}")
        raise


def _run(job: Job, device: torch.device) -> dict[str, Any]:
    options = job.settings.training
    torch.manual_seed(options.seed)  # Every worker makes the same new weights.
    model, renderer = load(job.start, torch.float32, device)
    if job.objective == "sft":
        preset = job.settings.model.preset
        model = KSKTForCausalLM.from_backbone(model, renderer.tokenizer, preset=preset)
        objective, plan, too_long = _sft(job, model, renderer)
    else:
        reference = _frozen_copy(model, share_weights=bool(options.lora_rank))
        course = _dpo if job.objective == "dpo" else _rapo
        objective, plan, too_long = course(job, model, reference, renderer)
    if options.activation_checkpointing:
        model.activation_checkpointing_enable()
    # The adapters go into `model` itself, so the objective trains them.
    adapted = add_lora(model, options.lora_rank) if options.lora_rank else None
    latest: dict[str, Any] = {}

    def log(metrics: dict[str, Any]) -> None:
        latest.update(metrics, rows_too_long=too_long)
        if workers.rank() == 0:
            with job.metrics_file.open("a") as file:
                file.write(json.dumps(latest) + "\n")

    loop = LoopOptions(job.folder, options.checkpoint_every, options.new_parts_rate, options.seed)
    train(model, objective, plan, loop, log)
    if workers.rank() == 0:
        save(adapted.merge_and_unload() if adapted else model, renderer, job.output)
    return latest


def _frozen_copy(model: Any, *, share_weights: bool) -> Any:
    """LoRA trains adapters and copies of the new parts, so the loaded weights never change."""
    shared = {id(p): torch.nn.Parameter(p.data) for p in model.parameters() if share_weights}
    return copy.deepcopy(model, shared).requires_grad_(False)


def _require(usable: Sequence[object], rows: int, job: Job) -> None:
    if not rows:
        raise RunError("there are no rows to train on. See what `kskt status` has quarantined.")
    if not usable:
        length = job.settings.training.max_length
        raise RunError(
            f"none of the {rows} rows fits in {length} tokens. Raise training.max_length."
        )


def _sft(job: Job, model: Any, renderer: Renderer) -> Course:
    options, shared = job.settings.sft, job.settings.training
    rows = tables.read(job.rows, Conversation)
    made = [fitted_examples(renderer, plain(r.messages), r.trace, shared.max_length) for r in rows]
    examples = [example for group in made for example in group]
    _require(examples, len(rows), job)
    plan = schedule.three_phases(len(examples), seed=shared.seed, **options.model_dump())
    if not plan:
        raise RunError("sft.epochs are all 0. Raise one.")
    return SFT(model, examples, shared.micro_batch_tokens), plan, made.count([])


def _dpo(job: Job, model: Any, reference: Any, renderer: Renderer) -> Course:
    options, shared = job.settings.dpo, job.settings.training
    rows = tables.read(job.rows, PreferencePair)
    pairs = []
    for row in rows:
        chosen, rejected = renderer.completion(row.chosen), renderer.completion(row.rejected)
        room = shared.max_length - max(len(chosen), len(rejected))
        if messages := fitted(renderer, plain(row.prompt), room):
            prompt = renderer.prompt(messages)
            pairs.append((Example.of(prompt, chosen), Example.of(prompt, rejected)))
    _require(pairs, len(rows), job)
    plan = schedule.one_phase(
        "dpo", len(pairs), options.batch_size, options.steps, options.learning_rate, shared.seed
    )
    objective = DPO(model, reference, pairs, options.beta, shared.micro_batch_tokens)
    return objective, plan, len(rows) - len(pairs)


def _rapo(job: Job, model: Any, reference: Any, renderer: Renderer) -> Course:
    options, shared, sampling = job.settings.rapo, job.settings.training, job.settings.sampling
    rows = tables.read(job.rows, Occasion)
    room, think = shared.max_length - sampling.max_new_tokens, sampling.think
    usable = [
        (row, m) for row in rows if (m := fitted(renderer, plain(row.prompt), room, think=think))
    ]
    _require(usable, len(rows), job)
    assert job.discriminators
    reward = reward_from(job.settings, *job.discriminators)

    def prompt(row: Occasion, messages: Messages) -> Prompt:
        bare = {"role": "system", "content": f"You are {row.name}."}
        return Prompt(*(renderer.prompt(m, think=think) for m in (messages, [bare, *messages[1:]])))

    def score(number: int, completions: list[Completion]) -> list[float]:
        row, _ = usable[number]
        return reward(row.name, row.statements, row.query.text, completions)

    objective = RAPO(
        *(model, reference, renderer, [prompt(*entry) for entry in usable], score),
        group_size=options.group_size,
        max_new_tokens=sampling.max_new_tokens,
        temperature=sampling.temperature,
        k=options.k,
        kl=options.kl,
        think=think,
        micro_batch_tokens=shared.micro_batch_tokens,
    )
    plan = schedule.one_phase(
        "rapo", len(usable), options.batch_size, options.steps, options.learning_rate, shared.seed
    )
    return objective, plan, len(rows) - len(usable)
