"""The asset graph: what each asset reads, which settings and code it depends on, and its function.

Functions are named, not imported, so that the graph loads without torch.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, reduce
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from pipelines import records
from pipelines.errors import UsageError
from pipelines.settings import Settings
from pipelines.settings_file import suggestion
from pipelines.workspace import files_digest

PACKAGES = Path(__file__).parent.parent

TEACHER = (
    "teacher.base_url teacher.service teacher.temperature teacher.max_tokens teacher.extra "
    "teacher.context_tokens teacher.logprobs teacher.attempts labels.labeller "
    "curation.content_filters curation.checked_languages curation.near_duplicate"
)
PROMPTING = "pipelines/persona.py rewards/sentences.py rewards/text.py rewards/embedder.py"
CURATING = (
    f"{PROMPTING} pipelines/curate/sieve.py pipelines/curate/overlap.py "
    "pipelines/curate/evaluation_sets.py"
)
WRITING = (
    f"{CURATING} pipelines/teacher/*.py pipelines/generate/prompts/*.py pipelines/language.py "
    "pipelines/curate/filters.py pipelines/curate/selection.py rewards/discriminator.py "
    "rewards/deberta.py"
)
MODEL = f"{PROMPTING} kskt/*.py kskt/model/*.py pipelines/curate/selection.py"
SAMPLING = f"{MODEL} rewards/*.py rewards/*.json pipelines/policy.py"
TRAINING = f"{MODEL} kskt/training/*.py pipelines/cluster/worker.py pipelines/cluster/courses.py"
TRAINING_SETTINGS = (
    "training.lora_rank training.max_length training.new_parts_rate training.precision "
    "training.seed"
)
LABELLING = "pipelines/sources/*.py"
FILE_SETTINGS = ("curation.evaluation_sets", "labels.train", "labels.check")
JUDGING = " ".join(
    f"pipelines/evaluate/{name}.*"
    for name in ("cases", "internals", "judge", "marking", "players", "questions", "statistics")
)
SCORING = "characters splits statements queries relevance_model nli_model"


@cache
def code_digest(*patterns: str) -> str:
    """Remembered, so that an upgrade during a run is not credited with what the old code built."""
    return files_digest(sorted({file for pattern in patterns for file in PACKAGES.glob(pattern)}))


@dataclass(frozen=True)
class Stage:
    """`inputs`, `settings`, `prompts` and `code` list names or file patterns, by spaces."""

    name: str
    group: str
    description: str
    function: str
    inputs: str = ""
    settings: str = ""
    prompts: str = ""
    code: str = ""
    record: type[records.Record] | None = None
    reads_files: bool = False

    @property
    def upstream(self) -> list[str]:
        return self.inputs.split()

    @property
    def uses_teacher(self) -> bool:
        return bool(self.prompts)

    @property
    def uses_cluster(self) -> bool:
        return self.name.endswith(("_model", "_pairs", "evaluation")) or self.trains

    @property
    def trains(self) -> bool:
        return self.function.startswith("training:")

    @property
    def decontaminates(self) -> bool:
        return "curation.evaluation_sets" in self.settings

    @property
    def code_version(self) -> str:
        module = self.function.partition(":")[0].replace(".", "/")
        patterns = [f"pipelines/{module}.py", "pipelines/records.py", *self.code.split()]
        patterns += WRITING.split() * self.uses_teacher
        patterns += [f"pipelines/generate/prompts/{name}.*toml" for name in self.prompts.split()]
        return code_digest(*patterns)

    def other_files(self, settings: Settings) -> list[str]:
        """The paths that it reads besides the sources."""
        named = [name for name in FILE_SETTINGS if name in self.settings]
        return [path for name in named for path in attrgetter(name)(settings)]

    def settings_used(self, settings: Settings) -> dict[str, Any]:
        values = settings.model_dump(mode="json")
        names = self.settings.split() + TEACHER.split() * self.uses_teacher
        used: dict[str, Any] = {
            name: reduce(dict.__getitem__, name.split("."), values) for name in names
        }
        for prompt in self.prompts.split():
            own = sorted((settings.root / settings.teacher.prompts).glob(f"{prompt}.*toml"))
            used[f"teacher.tasks.{prompt}.model"] = settings.teacher.for_task(prompt).model
            used |= {f"teacher.prompts/{file.name}": files_digest([file]) for file in own}
        return used


STAGES = {
    stage.name: stage
    for stage in (
        Stage(
            "characters",
            "sources",
            "The characters in the user's files.",
            "source_tables:characters",
            code="pipelines/sources/*.py",
            record=records.Character,
            reads_files=True,
        ),
        Stage(
            "dialogues",
            "sources",
            "The dialogues in the user's files.",
            "source_tables:dialogues",
            code="pipelines/sources/*.py",
            record=records.Dialogue,
            reads_files=True,
        ),
        Stage(
            "splits",
            "profiles",
            "Each character's place in train, validation or test.",
            "curate.splits:build",
            inputs="characters",
            settings="splits",
            record=records.Split,
        ),
        Stage(
            "statements",
            "profiles",
            "Atomic statements that name the character, each checked against its passage.",
            "generate.statements:build",
            inputs="characters",
            settings="statements",
            prompts="statements",
            record=records.Statement,
        ),
        Stage(
            "queries",
            "profiles",
            "What a user might ask each character.",
            "generate.queries:build",
            inputs="statements dialogues",
            settings="queries curation.ngram curation.evaluation_sets",
            prompts="queries",
            record=records.Query,
        ),
        Stage(
            "psy_cot_traces",
            "psy_cot",
            "Perception, empathy and logic before a training character's reply.",
            "generate.psy_cot:build",
            inputs="characters splits statements queries dialogues",
            settings="psy_cot persona",
            prompts="psy_cot_forward psy_cot_backward",
            record=records.Trace,
        ),
        Stage(
            "dilemmas",
            "rolecde",
            "An easy, a mid and a hard choice between the role's value and the aligned one.",
            "generate.dilemmas:build",
            inputs="characters",
            settings="persona dilemmas.expand_below",
            prompts="dilemma_persona dilemma_role dilemma_choice dilemma_harm",
            code="pipelines/sources/*.py pipelines/generate/dilemma_answers.py",
            record=records.Dilemma,
            reads_files=True,
        ),
        Stage(
            "dilemma_answers",
            "rolecde",
            "A preferred and an opposite answer to each training character's dilemmas.",
            "generate.dilemma_answers:build",
            inputs="characters splits dilemmas",
            settings="dilemmas.target curation.ngram curation.evaluation_sets",
            prompts="dilemma_answer dilemma_stance",
            record=records.DilemmaAnswer,
        ),
        Stage(
            "conflicts",
            "rolecde",
            "Requests that clash with a character's limits, and the needs behind them.",
            "generate.conflicts:build",
            inputs="characters statements",
            settings="conflicts persona",
            prompts="conflicts",
            record=records.Conflict,
        ),
        Stage(
            "relevance_labels",
            "apc",
            "Whether a statement bears on a query.",
            "generate.apc_labels:relevance",
            inputs="characters statements queries",
            settings="labels.other_queries labels.train",
            code=LABELLING,
            prompts="apc_relevance",
            record=records.RelevanceLabel,
        ),
        Stage(
            "nli_labels",
            "apc",
            "Whether a reply entails or contradicts a statement.",
            "generate.apc_labels:nli",
            inputs="characters splits statements queries",
            settings="labels.statements labels.cross_pairs labels.hard_cases labels.train",
            code=f"{LABELLING} pipelines/generate/hard_cases.py",
            prompts="apc_replies apc_entailment",
            record=records.NLILabel,
        ),
        Stage(
            "relevance_model",
            "apc",
            "The distilled, calibrated relevance discriminator.",
            "discriminators:relevance_model",
            inputs="relevance_labels splits",
            settings="students labels.check",
            code=f"{LABELLING} rewards/d*.py rewards/student.py",
        ),
        Stage(
            "nli_model",
            "apc",
            "The distilled, calibrated NLI discriminator.",
            "discriminators:nli_model",
            inputs="nli_labels splits",
            settings="students labels.check",
            code=f"{LABELLING} rewards/d*.py rewards/student.py",
        ),
        Stage(
            "training_mix",
            "training",
            "The SFT conversations, of training characters only.",
            "curate.mix:build",
            inputs="characters splits dialogues psy_cot_traces dilemma_answers conflicts",
            settings="persona mix curation.near_duplicate curation.ngram curation.evaluation_sets",
            code=f"{CURATING} kskt/trace.py",
            record=records.Conversation,
        ),
        Stage(
            "kskt_sft",
            "training",
            "The backbone with all four KSKT parts, after the self, other and mutual phases.",
            "training:sft",
            inputs="training_mix characters splits dialogues conflicts",
            settings=f"model sft persona {TRAINING_SETTINGS}",
            code=f"{TRAINING} pipelines/curate/recitals.py",
        ),
        Stage(
            "preference_pairs",
            "training",
            "The SFT model's replies ranked by APC, and dilemma answers.",
            "curate.preferences:build",
            inputs=f"kskt_sft dilemma_answers {SCORING}",
            settings="pairs sampling reward persona training.seed curation.content_filters "
            "dpo.enabled",
            code=SAMPLING,
            record=records.PreferencePair,
        ),
        Stage(
            "kskt_dpo",
            "training",
            "The SFT model after direct preference optimization.",
            "training:dpo",
            inputs="kskt_sft preference_pairs",
            settings=f"dpo {TRAINING_SETTINGS}",
            code=TRAINING,
        ),
        Stage(
            "kskt_rapo",
            "training",
            "The DPO model after role-aware policy optimization: the candidate.",
            "training:rapo",
            inputs=f"kskt_dpo {SCORING}",
            settings=f"rapo sampling reward persona {TRAINING_SETTINGS}",
            code=f"{SAMPLING} {TRAINING}",
        ),
        Stage(
            "evaluation",
            "release",
            "The candidate against its backbone, on validation and test characters.",
            "evaluate.evaluation:build",
            inputs=f"kskt_rapo conflicts dilemmas {SCORING}",
            settings="evaluation model.backbone sampling reward persona",
            prompts="judge_claim",
            code=f"{SAMPLING} {JUDGING}",
        ),
        Stage(
            "report",
            "release",
            "The evaluation as one HTML page.",
            "evaluate.report:build",
            inputs="evaluation",
            code="pipelines/evaluate/report.html pipelines/evaluate/results.py pipelines/plots.py",
        ),
        Stage(
            "released_model",
            "release",
            "The release decision. The release moves only if the candidate passes the gate.",
            "evaluate.release:build",
            inputs="evaluation kskt_rapo characters splits statements queries",
            settings="release evaluation sampling persona",
            code="pipelines/evaluate/model_card.py",
        ),
    )
}


class Job(NamedTuple):
    description: str
    assets: tuple[str, ...]


JOBS = {
    "data": Job(
        "Every table that the teacher writes.", ("training_mix", "relevance_labels", "nli_labels")
    ),
    "rewards": Job("The two APC discriminators.", ("relevance_model", "nli_model")),
    "everything": Job("From the source files to a release.", ()),
}


def with_upstream(names: Iterable[str]) -> list[Stage]:
    """The named assets and all they need, each after its inputs. No names means everything."""
    wanted = set(names) or set(STAGES)
    for name in sorted(wanted - STAGES.keys()):
        raise UsageError(f"Unknown asset '{name}'. {suggestion(name, STAGES)}")
    for stage in reversed(STAGES.values()):
        if stage.name in wanted:
            wanted.update(stage.upstream)
    return [stage for stage in STAGES.values() if stage.name in wanted]
