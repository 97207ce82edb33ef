import os
from pathlib import Path

import numpy as np
import pytest
from faults import DAMAGES

from medai_nb.data.cache import ArrayCache
from medai_nb.errors import DataError
from medai_nb.io.digests import file_digest, remembered
from medai_nb.machine import Machine
from medai_nb.training import features
from medai_nb.training.devices import EXACT


class Source:
    """Ten 10 kB arrays, each filled with its row number, and a record of which were decoded."""

    def __init__(self, root, recipe="plain", cache_gb=1, broken=()):
        self.decoded, self.broken = [], broken
        digests = [f"{row:04}" for row in range(10)]
        self.cache = ArrayCache(self.decode, digests, recipe, Machine(root=root, cache_gb=cache_gb))

    def decode(self, row):
        self.decoded.append(row)
        if row in self.broken:
            raise DataError(f"file {row} is cut off.")
        return np.full((100, 100), row, np.uint8)


def test_a_second_run_decodes_nothing_and_other_settings_decode_again(tmp_path):
    Source(tmp_path).cache.fill()
    again, other = Source(tmp_path), Source(tmp_path, recipe="another window")
    assert again.cache.fill()[[7, 2]][:, 0, 0].tolist() == [7, 2]
    other.cache.fill()
    assert (again.decoded, set(other.decoded)) == ([], set(range(10)))


def test_past_the_cap_rows_come_from_their_sources(tmp_path, capsys):
    source = Source(tmp_path, cache_gb=45_000 / 1e9)
    assert source.cache.fill()[range(10)][:, 0, 0].tolist() == list(range(10))
    assert len(list(tmp_path.rglob("00??"))) == 4
    assert "4 fit under cache_gb" in capsys.readouterr().out


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_entry_is_decoded_again(tmp_path, damage):
    cache = Source(tmp_path).cache.fill()
    file = next(tmp_path.rglob("0003"))
    sound = file.read_bytes()
    file.write_bytes(damage(sound))
    assert (cache[[3]] == 3).all()
    cache.fill()
    assert file.read_bytes() == sound


@pytest.mark.parametrize("damage", DAMAGES)
def test_damaged_features_are_computed_again(tmp_path, damage):
    def network(images):
        return images[:, :, 0] * 2

    arrays = Source(tmp_path).cache
    file = Path(features.cached_features(network, arrays, EXACT).filename)
    file.write_bytes(damage(file.read_bytes()))
    assert (features.cached_features(network, arrays, EXACT) == np.arange(0, 20, 2)[:, None]).all()


def test_threads_read_the_cache_without_python_s_parser(tmp_path, monkeypatch):
    cache = Source(tmp_path).cache.fill()
    monkeypatch.delattr("ast.literal_eval")  # not thread-safe in Python 3.11
    cache.decode = None
    assert cache[[9, 4]][:, 0, 0].tolist() == [9, 4]


def test_all_faulty_sources_are_named_at_once(tmp_path):
    with pytest.raises(DataError, match=r"2 faults.*file 0 .*file 8 "):
        Source(tmp_path, broken=(0, 8)).cache.fill()


def test_a_changed_file_is_examined_again_even_with_its_old_size_and_date(tmp_path):
    file, calls = tmp_path / "slice", []

    def examine(files):
        calls.append(files)
        return file_digest(files[0])

    file.write_bytes(b"one")
    first, status = remembered(examine, [file], tmp_path), file.stat()
    assert (remembered(examine, [file], tmp_path), len(calls)) == (first, 1)
    while file.stat().st_ctime_ns == status.st_ctime_ns:
        file.write_bytes(b"two")
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert remembered(examine, [file], tmp_path) != first


def test_a_broken_feature_pass_goes_on_where_it_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(features, "batches", lambda count, *_: [range(row, row + 2) for row in range(0, count, 2)])

    class Network:
        key, stop_at, seen = "network", 6, ()

        def __call__(self, images):
            if images.max() >= self.stop_at:
                raise KeyboardInterrupt
            self.seen = (*self.seen, *images[:, 0, 0].tolist())
            return images[:, 0, :2] * 2

    arrays, network = Source(tmp_path).cache, Network()
    with pytest.raises(KeyboardInterrupt):
        features.cached_features(network, arrays, EXACT)
    network.stop_at, network.seen = 99, ()
    assert features.cached_features(network, arrays, EXACT)[:, 0].tolist() == list(range(0, 20, 2))
    assert network.seen == (6, 7, 8, 9)
