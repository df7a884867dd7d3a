"""The scorer and the statements that `kskt score` uses, with or without a workspace."""

from pipelines import tables
from pipelines.records import Character, Statement
from pipelines.settings import Settings
from pipelines.workspace import Workspace
from rewards import stock
from rewards.apc import APCScorer
from rewards.sentences import statements_of


def scorer(settings: Settings, *, exact: bool, untrained: bool) -> tuple[APCScorer, str]:
    """The workspace's discriminators if it has both, and a line that says which are used."""
    store = Workspace(settings.workspace)
    built = [store.current(name) for name in ("relevance_model", "nli_model")]
    models: list[str] = [str(store.path(manifest)) for manifest in built if manifest]
    which = f"the discriminators of {settings.workspace}"
    if untrained or len(models) < len(built):
        models, which = [stock.RELEVANCE, stock.NLI], "stock models; distilled ones agree better"
    most = None if exact else settings.reward.statements
    return APCScorer(*models, embedder=settings.persona.retriever, max_statements=most), which


def statements(settings: Settings, character: Character) -> list[str]:
    """The teacher's where the workspace has them, and sentences for the passages that it has not."""
    store = Workspace(settings.workspace)
    table = store.current("statements")
    rows = tables.read(store.path(table), Statement) if table else []
    written = [row for row in rows if row.character_id == character.id]
    rest = character.profile
    for row in written:
        rest = rest.replace(row.passage, "")
    return [row.text for row in written] + statements_of(character.name, rest)
