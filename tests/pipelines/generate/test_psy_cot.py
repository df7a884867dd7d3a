import pytest

from pipelines.generate.psy_cot import as_oneself


@pytest.mark.parametrize(
    ("name", "written", "mended"),
    [
        ("Ann Lee", "They want Ann to mend Ann Lee's roof.", "They want me to mend my roof."),
        ("Jules", "They ask about Jules' day.", "They ask about my day."),
        ("Ann", "They like the speaker's hat.", "They like my hat."),
        ("Ann", "They want Annie to see Joann's cat.", "They want Annie to see Joann's cat."),
        ("The Doctor", "They want The Doctor to stay.", "They want me to stay."),
    ],
)
def test_a_character_thinks_of_themself_in_the_first_person(name, written, mended):
    assert as_oneself(written, name) == mended
