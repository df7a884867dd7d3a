import pytest

from pipelines import progress, settings
from pipelines.errors import RunError
from pipelines.generate.prompts import QUERIES, Question
from pipelines.teacher.client import Teacher
from pipelines.teacher.prompt import Failure

QUESTIONS = [{"statement": f"Ann owns {n} hats."} for n in range(40)]


@pytest.fixture
def ask(tmp_path):
    def asked(server, questions=QUESTIONS, **changes):
        options = settings.Teacher(base_url=server.url, **{"model": "teacher"} | changes)
        teacher = Teacher(options, tmp_path / "cache.sqlite", progress.track)
        return [outcome.answer for outcome in teacher.ask(QUERIES, questions)]

    return asked


def test_every_row_survives_a_server_that_often_fails(ask, faulty_teacher):
    server = faulty_teacher("--fault-rate", 0.4, "--retry-after", 0, "--hang", 5)
    assert all(isinstance(answer, Question) for answer in ask(server, timeout=1, attempts=12))
    assert len(server.stats()["faults"]) >= 8


def test_exactly_the_changed_requests_are_sent(ask, faulty_teacher):
    server = faulty_teacher()
    first = ask(server)
    assert ask(server, QUESTIONS[::-1], concurrency=3, timeout=9) == first[::-1]
    assert server.stats()["requests"] == 40
    ask(server, [*QUESTIONS[1:], {"statement": "Edited."}, QUESTIONS[0] | {"sample": 1}])
    assert server.stats()["requests"] == 42
    ask(server, temperature=0.3)
    ask(server, model="another")
    assert server.stats()["requests"] == 122


@pytest.mark.parametrize("fault", ["truncated", "refusal", "error_200", "500"])
def test_a_failure_is_never_stored_as_an_answer(ask, faulty_teacher, fault):
    (failed,) = ask(faulty_teacher("--fault-rate", 1, "--faults", fault), QUESTIONS[:1], attempts=2)
    assert isinstance(failed, Failure)
    assert isinstance(ask(faulty_teacher(), QUESTIONS[:1])[0], Question)


def test_an_exhausted_quota_stops_the_run_and_keeps_what_was_paid_for(ask, faulty_teacher):
    with pytest.raises(RunError, match="out of quota"):
        ask(
            faulty_teacher("--quota", 15, "--quota-code", "credit_balance_exhausted"), concurrency=1
        )
    server = faulty_teacher()
    ask(server)
    assert server.stats()["requests"] == 25


def test_a_server_that_has_gone_stops_the_run(ask, faulty_teacher):
    server = faulty_teacher()
    server.stop()
    with pytest.raises(RunError, match="does not answer"):
        ask(server, attempts=1)


def test_the_key_is_not_stored(ask, faulty_teacher, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-not-for-files")
    ask(faulty_teacher(), QUESTIONS[:1])
    stored = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert b"Ann owns" in stored
    assert b"sk-not-for-files" not in stored
