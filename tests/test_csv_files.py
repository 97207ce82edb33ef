import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from medai_nb.csv_files import read_csv, write_csv, write_table


@given(st.lists(st.text("'=@+-1.ea ,\"", min_size=1, max_size=5), min_size=1, max_size=6))
def test_ids_come_back_as_they_were(tmp_path_factory, ids):
    file = tmp_path_factory.mktemp("table") / "table.csv"
    write_csv(file, pd.DataFrame({"id": ids, "p": -0.5}))
    assert read_csv(file).to_dict("list") == {"id": ids, "p": [-0.5] * len(ids)}


@pytest.mark.parametrize("text", ["=1+1", "@SUM(A1)", "+cmd|x", "-2+3", "\t=1"])
def test_a_formula_is_written_as_text(tmp_path, text):
    write_csv(tmp_path / "table.csv", pd.DataFrame({text: [text]}))
    assert (tmp_path / "table.csv").read_text() == f"'{text}\n'{text}\n"


def test_harmless_labels_and_exact_files_stay_as_they_are(tmp_path):
    write_csv(tmp_path / "table.csv", pd.DataFrame({"label": ["-1", "++", "007", "a=b"]}))
    assert (tmp_path / "table.csv").read_text() == "label\n-1\n++\n007\na=b\n"
    write_table(tmp_path / "table.csv", [pd.DataFrame({"id": ["-x"]})], exact=True)
    assert (tmp_path / "table.csv").read_text() == "id\n-x\n"


def test_a_workbook_keeps_ids_as_text(tmp_path):
    parts = [pd.DataFrame({"id": [name], "p": [0.5]}) for name in ("007", "=1+1")]
    assert write_table(tmp_path / "table.xlsx", parts) == 2
    cells = [
        (cell.value, cell.data_type) for row in openpyxl.load_workbook(tmp_path / "table.xlsx").active for cell in row
    ]
    assert cells == [("id", "s"), ("p", "s"), ("007", "s"), (0.5, "n"), ("=1+1", "s"), (0.5, "n")]
