import csv
import io

import polars as pl
import pytest
import xlsxwriter
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

WORDS = st.text('ab é爱,;"\n\t', min_size=1, max_size=12).map(lambda s: f"x{s}y")
QUICK = settings(
    max_examples=30, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)


def people(found):
    return sorted((c.name, c.profile) for c in found.characters)


def workbook(cells):
    out = io.BytesIO()
    with xlsxwriter.Workbook(out) as book:
        sheet = book.add_worksheet()
        for place, row in cells.items():
            sheet.write_row(place, row)
    return out.getvalue()


@pytest.mark.parametrize(
    "text",
    [
        "Name: Ada.\r\n\r\nShe mends.\r\n",
        "# Ada\nShe mends.",
        "# A file\n**Name:** Ada\nShe mends.",
        "---\nname: Ada\n---\nShe mends.",
        "姓名：Ada\nShe mends.".encode("utf-16"),
    ],
)
def test_a_declared_name_is_not_part_of_the_profile(look, text):
    assert people(look({"other.md": text})) == [("Ada", "She mends.")]


def test_the_file_name_is_the_last_resort(look):
    assert people(look({"wiki_Eve.txt": "She reads."})) == [("Eve", "She reads.")]


@QUICK
@given(st.lists(WORDS, min_size=1, max_size=4), st.sampled_from(",;\t"), st.booleans())
def test_a_spreadsheets_csv_reads_as_clean_json(look, profiles, delimiter, marked):
    rows = [{"name": f"N{n}", "description": profile} for n, profile in enumerate(profiles)]
    out = io.StringIO()
    body = [list(row.values()) for row in rows]
    csv.writer(out, delimiter=delimiter).writerows([["Cast"], [], ["NAME", "Description "], *body])
    saved = look({"a.csv": out.getvalue().encode("utf-8-sig" if marked else "utf-8")})
    clean = look({"z.json": rows[::-1]})
    assert [c.id for c in saved.characters] == [c.id for c in clean.characters]
    assert len(saved.characters) == len(rows)


@QUICK
@given(
    st.recursive(
        st.none() | st.integers() | st.sampled_from(["", "user", "Ada", "<START>"]),
        lambda inner: (
            st.lists(inner, max_size=3)
            | st.dictionaries(
                st.sampled_from(["name", "data", "description", "messages", "role", "mes"]), inner
            )
        ),
    )
)
def test_any_json_is_read_or_rejected_but_never_lost(look, document):
    found = look({"a.json": {"name": "Ada", "messages": document}, "b.json": [document]})
    sources = [row.source for row in (*found.characters, *found.dialogues, *found.rejected)]
    assert {source[0] for source in sources} == {"a", "b"}


def test_bad_rows_are_listed_by_line_and_good_ones_kept(look):
    found = look({"a.csv": b'name,bio\nA,one\nB,\nC,x,y\nD,\xe9\nE,"open\nF,six\n'})
    assert people(found) == [("A", "one"), ("F", "six")]
    assert sorted(row.source for row in found.rejected) == [f"a.csv:{n}" for n in (3, 4, 5, 6)]


def test_xlsx_and_parquet_with_mapped_columns(look):
    table = io.BytesIO()
    pl.DataFrame({"who": ["Bo"], "life story": ["Rows."]}).write_parquet(table)
    sheet = workbook({"A1": ["Cast"], "B3": ["Who", "Life Story"], "B5": [47, "Hums."]})
    files = {"a.xlsx": sheet, "b.parquet": table.getvalue()}
    assert len(look(files).rejected) == 2
    found = look(files, name_column="Who", profile_columns=["Life story"])
    assert people(found) == [("47", "Hums."), ("Bo", "Rows.")]


def test_a_sheet_with_one_far_cell_is_refused(look):
    found = look({"a.xlsx": workbook({"A1": ["name", "bio"], "Z1000000": ["x"]})})
    assert "used range" in found.rejected[0].reason


def test_nuls_and_colour_codes_are_left_out(look):
    (ada,) = look({"a.json": {"name": "\x1b[1;32mAda\x1b[0m", "bio": "Mends.\0\0"}}).characters
    assert (ada.name, ada.profile) == ("Ada", "Mends.")


def test_a_list_stays_on_the_line_of_its_field(look):
    profile = {"likes": ["tea", "chess"], "age": 30}
    (ada,) = look({"a.json": {"name": "Ada", "profile": profile}}).characters
    assert ada.profile == "likes: tea; chess\nage: 30"


def test_a_broken_json_line_is_named_by_its_own_number_only(look):
    (row,) = look({"a.jsonl": '{"name": "Ada", "bio": "Mends."}\n{"name": "Bo",}'}).rejected
    assert (row.source, row.reason) == ("a.jsonl:2", "Not valid JSON: trailing comma at column 15.")
