import linecache
import subprocess
import sys
import uuid

import pytest
import torch

from medai_nb.fingerprints import fingerprint

CELL = '''
import numpy as np
WIDTH = 3
TABLE = np.arange(4)
fold = 0

def helper(x, scale=2):
    return x * scale

class Model:
    depth = 2

    def forward(self, x):
        return [helper(item) + WIDTH + TABLE[0] for item in x]

def unrelated():
    return 1

def train(job):
    """Train."""
    return Model().forward(job.fold)  # go
'''


def key_of(source):
    """Define things as IPython does: in __main__, with their source known only to linecache."""
    name, namespace = f"<cell {uuid.uuid4()}>", {"__name__": "__main__"}
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    exec(compile(source, name, "exec"), namespace)
    return fingerprint(namespace["train"])


@pytest.mark.parametrize(
    "edit",
    [
        ("WIDTH = 3", "WIDTH = 4"),
        ("x * scale", "x + scale"),
        ("=2)", "=3)"),
        ("depth = 2", "depth = 3"),
        ("(4)", "(5)"),
    ],
)
def test_an_edit_to_anything_named_changes_the_key(edit):
    assert key_of(CELL.replace(*edit)) != key_of(CELL)


@pytest.mark.parametrize(
    "edit",
    [
        ("# go", "# stop"),
        ("Train.", "Fit."),
        ("x * scale", "(x*scale)"),
        ("return 1", "return 2"),
        ("fold = 0", "fold = 1"),
    ],
)
def test_other_edits_do_not(edit):
    assert edit[0] in CELL
    assert key_of(CELL.replace(*edit)) == key_of(CELL)


def test_a_network_counts_by_its_weights():
    layer = torch.nn.Linear(2, 2)
    before = fingerprint(layer.forward)
    assert fingerprint(layer.forward) == before
    layer.bias.data += 1e-6
    assert fingerprint(layer.forward) != before


def test_a_path_counts_the_same_once_fastai_has_patched_it():
    key = "print(fingerprint(Path('a'), numpy.array([Path('a')])))"
    code = f"import numpy; from pathlib import Path; from medai_nb.fingerprints import fingerprint; {key}"
    keys = subprocess.check_output([sys.executable, "-c", f"{code}; import fastcore.all; {key}"]).split()
    assert keys[0] == keys[1]


@pytest.mark.parametrize(
    "source",
    [
        "from medai_nb import aptos\ndef train(image): return aptos.crop_border(image)",
        "from medai_nb.aptos import crop_and_pad\ndef train(image): return crop_and_pad(image, 8)",
        "def train(image):\n    from medai_nb.aptos import preprocess\n    return preprocess(image)",
        "def train(image):\n    from medai_nb import aptos\n    return aptos.crop_and_pad(image, 8)",
    ],
)
def test_imported_code_counts_by_what_it_does(source, monkeypatch):
    before = key_of(source)
    assert key_of(source) == before
    monkeypatch.setattr("medai_nb.aptos.DARK", 30)
    assert key_of(source) != before


def test_a_user_s_own_module_counts_too(tmp_path, monkeypatch):
    (tmp_path / "my_helpers.py").write_text("GAIN = 2\ndef brighten(image): return GAIN * image\n")
    monkeypatch.syspath_prepend(tmp_path)
    before = key_of(source := "import my_helpers\ndef train(image): return my_helpers.brighten(image)")
    monkeypatch.setattr("my_helpers.GAIN", 3)
    assert key_of(source) != before
