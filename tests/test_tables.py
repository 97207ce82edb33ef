import csv
import io
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from medai_nb.data.file_index import resolve_files
from medai_nb.errors import DataError, DataWarning
from medai_nb.io.box_files import read_predictions
from medai_nb.io.tables import find_table, list_tables, read_table

pytestmark = pytest.mark.filterwarnings("error::medai_nb.errors.DataWarning")

PLAIN = "id,name,score\n007,Zoë,0.5\n12e3,,2\nNA,Bo,1\n"
CELLS = {"id": ["007", "12e3", "NA"], "name": ["Zoë", "", "Bo"], "score": ["0.5", "2", "1"]}


@pytest.fixture
def table_of(tmp_path):
    def write_and_read(content, encoding="utf-8"):
        (tmp_path / "t.csv").write_bytes(content.encode(encoding))
        return read_table(tmp_path / "t.csv")

    return write_and_read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("separator", [",", ";", "\t", "|", " , ", "\t "])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_cells_stay_as_typed(table_of, encoding, separator, newline):
    assert table_of(PLAIN.replace(",", separator).replace("\n", newline), encoding).frame.to_dict("list") == CELLS


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        (PLAIN, [2, 3, 4]),
        ("\nOur study\nExported,today\n\n" + PLAIN, [6, 7, 8]),
        ("sep=;\n" + PLAIN.replace(",", ";"), [3, 4, 5]),
        ("Scores, final;;\n" + PLAIN.replace(",", ";") + ";;\n", [3, 4, 5]),
        (PLAIN.replace("\n", "\n\n"), [3, 5, 7]),
        ("".join(f",{line},,\n" for line in PLAIN.splitlines()), [2, 3, 4]),
    ],
)
def test_rows_keep_their_numbers_in_the_file(table_of, content, rows):
    table = table_of(content)
    assert (table.frame.to_dict("list"), list(table.frame.index), len(table)) == (CELLS, rows, 3)


@given(
    st.lists(st.lists(st.text('aé0 ,;."\n', max_size=5).map(str.strip), min_size=2, max_size=2), max_size=5),
    st.sampled_from(",;\t"),
)
def test_what_the_csv_module_writes_comes_back(tmp_path_factory, rows, separator):
    rows = [[str(number), *row] for number, row in enumerate(rows)]
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([["id", "a", "b"], *rows])
    path = tmp_path_factory.getbasetemp() / "round_trip.csv"
    path.write_bytes(text.getvalue().encode())
    assert read_table(path).frame.to_numpy().tolist() == rows


def test_windows_1252_is_read_and_the_assumption_is_stated(table_of):
    with pytest.warns(DataWarning, match="read as cp1252"):
        assert table_of(PLAIN, "cp1252").frame.to_dict("list") == CELLS


@pytest.mark.parametrize(("label", "encoding"), [("норма", "cp1251"), ("肺炎", "shift_jis"), ("ラーメン", "shift_jis")])
def test_cyrillic_and_japanese_tables_are_read(table_of, label, encoding):
    with pytest.warns(DataWarning, match="does not state its encoding"):
        assert table_of(f"id,label\n007,{label}\n", encoding).frame.to_numpy().tolist() == [["007", label]]


def test_an_accent_is_the_same_however_it_is_stored(table_of):
    assert table_of("label\nl\xe9ger\nle\u0301ger\n").text("label").tolist() == ["l\xe9ger"] * 2


def test_ids_that_look_like_numbers_stay_distinct(table_of):
    assert table_of("id,x\n0001,a\n1,b\n12e3,c\n").text("id", unique=True).tolist() == ["0001", "1", "12e3"]


@pytest.mark.parametrize(
    "ending",
    [
        "Total,,3.5\n",
        "\n,Grand total:,3.5\nMean,,1.2\n",
        "* graded twice\n",
        "Source: ward 3, second floor\n",
        "Exported by the archive,,\n",
        "Total,,3.5\n\nAll scans were read twice.\nAsk us for more.\n",
    ],
)
def test_totals_and_footnotes_are_left_out_and_named(table_of, ending):
    with pytest.warns(DataWarning, match=r"t\.csv, row [56].*total or a note"):
        assert table_of(PLAIN + ending).frame.to_dict("list") == CELLS


@pytest.mark.parametrize(
    "content",
    [
        "id,label\na,x\nb,\n",
        "id,label\na,x\ntotal,y\n",
        "id,label\na,x\nb,total\n",
        "id,label\n#1,x\n#2,y\n",
        "kind,count\ntotal,1\ntotal,2\n",
        "file,label\nleft eye 1.png,x\nleft eye 2.png,\n",
        "file,label\na.png,x\na - Copy (2).png,\n",
        "label\nnormal\nage related degeneration\n",
    ],
)
def test_a_last_row_of_data_stays(table_of, content):
    assert table_of(content).frame.to_numpy().tolist() == [line.split(",") for line in content.splitlines()[1:]]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("opening", ["", "```csv\n"])
def test_a_code_fence_is_not_an_image(tmp_path, opening, newline):
    content = opening + "id,PredictionString\n007_image,opacity 0.5 1 2 3 4\n8_image,\n```\n"
    (tmp_path / "a.csv").write_text(content, newline=newline)
    images = read_predictions(tmp_path / "a.csv").images
    assert (list(images), images["007"]["opacity"].tolist()) == (["007", "8"], [[1, 2, 3, 4, 0.5]])


def test_narrow_tables(table_of):
    assert table_of("id\na;b\nc\n").frame.to_dict("list") == {"id": ["a;b", "c"]}
    assert table_of(",id\n0,a\n1,b\n").frame.to_dict("list") == {"column 1": ["0", "1"], "id": ["a", "b"]}
    for preamble in ("sep=,\n", "# Exported today\n", "Images to be graded\n\n"):
        assert table_of(preamble + "id\na\n").frame.to_dict("list") == {"id": ["a"]}
    assert table_of("image id\na\n\nno\xa0DR\n").frame.to_dict("list") == {"image id": ["a", "no DR"]}
    assert len(table_of("id,label\n")) == 0


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        (",,\n", "empty"),
        ("id,id\n1,2\n", "several columns are named 'id'"),
        ("id,score\na,1\nb,0,5\nc,2\n", "row 3: more cells"),
        ("id,score\n" + "a,1\n" * 300 + "b,0,5\n", "line 302"),
        ('id,score\n"a,1\nb,2\n', "unclosed quote"),
        ("PK\x03\x04broken", "not an Excel workbook"),
        ("\x01\0\0\x02", "not a text table"),
    ],
)
def test_broken_tables_are_refused(table_of, content, cause):
    with pytest.raises(DataError, match=rf"t\.csv.*{cause}"):
        table_of(content)


def test_workbook(tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["Our study"], [], [None, " ID ", "grade", "sick"], [None, 7, 2.0, True], [None, "NA", 0.5, None]):
        workbook.active.append(row)
    workbook.active["B4"].number_format = "000"
    workbook.create_sheet("Other").append(["a", "b"])
    workbook.save(tmp_path / "t.xlsx")
    with pytest.warns(DataWarning, match="only 'Sheet'"):
        frame = read_table(tmp_path / "t.xlsx").frame
    assert frame.to_dict("list") == {"ID": ["007", "NA"], "grade": ["2", "0.5"], "sick": ["TRUE", ""]}
    assert list(frame.index) == [4, 5]


def test_old_workbook():
    frame = read_table(Path(__file__).parent / "files" / "grades.xls").frame
    assert frame.to_dict("index") == {
        4: {"ID": "007", "grade": "2", "sick": "TRUE", "seen": "2020-02-01"},
        5: {"ID": "12e3", "grade": "0.5", "sick": "", "seen": "норма"},
    }


def test_finding_columns(table_of):
    table = table_of("Image-ID, Patient  Id ,diagnosis\n1,2,3\n")
    assert table.find("absent", "patient_id", "image_id") == "Patient Id"
    assert table.find("absent") is None
    assert table.column("", "imageid") == "Image-ID"
    assert table.column("DIAGNOSIS", "imageid") == "diagnosis"
    with pytest.raises(DataError, match=r"Image-ID, Patient Id.*Did you mean 'diagnosis'.*label_column"):
        table.column("diagnose", "imageid", parameter="label_column")


def test_text(table_of):
    table = table_of("id,name\nsecret,x\nb,\nsecret,y\n")
    assert table.text("id").tolist() == ["secret", "b", "secret"]
    with pytest.raises(DataError, match="'name', row 3: empty"):
        table.text("name")
    with pytest.raises(DataError, match="rows 2, 4: the same value") as refusal:
        table.text("id", unique=True)
    assert "secret" not in str(refusal.value)


def test_numbers_and_flags(table_of):
    table = table_of("x;sick\n0,5;TRUE\n2.0;no\n;1.0\n-1,234;\n1e2;0\n")
    np.testing.assert_array_equal(table.numbers("x", allow_empty=True), [0.5, 2, np.nan, -1.234, 100])
    np.testing.assert_array_equal(table.flags("sick", allow_empty=True), [1, 0, 1, np.nan, 0])
    with pytest.raises(DataError, match="row 4: empty"):
        table.numbers("x")
    with pytest.raises(DataError, match=r"rows 2, 3, 5, 6: expected 0 or 1.*'0,5'"):
        table.flags("x", allow_empty=True)


@pytest.mark.parametrize("cell", ["two", "nan", "inf", "1e999", "1_0", "1,234"])
def test_doubtful_numbers_are_refused(table_of, cell):
    with pytest.raises(DataError, match=f"row 3: .*'{cell}'"):
        table_of(f"id;x\na;1\nb;{cell}\n").numbers("x")


def test_finding_tables(tmp_path):
    for name in ("Train.CSV", "test.csv", "test.xlsx", "~$train.xlsx", "._train.csv", "README.txt", "a.png"):
        (tmp_path / name).touch()
    assert [path.name for path in list_tables(tmp_path)] == ["test.csv", "test.xlsx", "Train.CSV"]
    assert find_table(tmp_path, "labels", "train") == tmp_path / "Train.CSV"
    assert find_table(tmp_path, "labels") is None
    with pytest.raises(DataError, match=r"test\.csv and test\.xlsx"):
        find_table(tmp_path, "test")


@pytest.fixture
def data_folder(tmp_path):
    for name in ("a/001.png", "a/001.json", "a/1.png", "a/x.jpg", "b/x.jpg", "b/1.2.3.dcm", "b/1.2", "b/Upper.JPG"):
        (tmp_path / "store" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "store" / name).touch()
    (tmp_path / "data").mkdir()
    for name in "ab":
        (tmp_path / "data" / name).symlink_to(tmp_path / "store" / name)
    return tmp_path / "data"


def test_resolving_files(table_of, data_folder):
    cells = {
        "001": "a/001.png",
        "1.png": "a/1.png",
        "a\\x.jpg": "a/x.jpg",
        "./b/x": "b/x.jpg",
        "1.2.3": "b/1.2.3.dcm",
        "1.2": "b/1.2",
        "upper.jpg": "b/Upper.JPG",
    }
    files = resolve_files(table_of("\n".join(["file", *cells])), "file", data_folder)
    assert files == [data_folder / name for name in cells.values()]


def test_unresolved_files_are_named_together(table_of, data_folder):
    (data_folder / "b" / "x.jpg").write_bytes(b"not the same as its namesake")
    table = table_of("file\ngone\nx\n../elsewhere/9.png\nb/001\n")
    with pytest.raises(DataError) as refusal:
        resolve_files(table, "file", data_folder)
    for part in ("t.csv", "row 2 (gone), row 5", "row 3 (a/x.jpg or b/x.jpg)", "inside it: row 4"):
        assert part in str(refusal.value)
