import numpy as np
import pytest
import SimpleITK
from dicom_files import AXIAL, item, marked, write_dicom, write_slice
from hypothesis import given, settings
from hypothesis import strategies as st

from medai_nb.errors import DataError, DataWarning
from medai_nb.io.series import MAX_SLICES, find_series, read_series, read_slice, scan_series

pytestmark = pytest.mark.filterwarnings("error::medai_nb.errors.DataWarning")


def write_series(folder, heights, **elements):
    return [write_slice(folder / f"{number}.dcm", z, **elements) for number, z in enumerate(heights)]


def test_real_series_agree_with_simpleitk(samples):
    groups = find_series(samples / "ct_series")
    assert [len(files) for files in groups] == [30, 30, 30]
    for files in groups:
        names = SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(str(files[0].parent))
        reference = SimpleITK.ReadImage(names)
        series = read_series(files[0].parent)
        assert series.hu.dtype == np.float32
        assert np.array_equal(series.hu, SimpleITK.GetArrayFromImage(reference))
        assert series.spacing == pytest.approx(reference.GetSpacing()[::-1], abs=1e-3)
        standard = SimpleITK.GetArrayFromImage(SimpleITK.DICOMOrient(reference, "LPS"))
        slices = [read_slice(path, frame) for path, frame, _ in scan_series(files).slices]
        assert np.array_equal(slices, standard.clip(-1024))


@settings(max_examples=15)
@given(st.permutations(range(5)), st.permutations(range(5)))
def test_order_comes_from_position_alone(tmp_path_factory, names, numbers):
    folder = tmp_path_factory.mktemp("order")
    for place, (name, number) in enumerate(zip(names, numbers, strict=True)):
        write_slice(folder / str(name), 3 * place - 6, InstanceNumber=number, SOPInstanceUID=f"1.{place}")
    series = read_series(folder)
    assert np.array_equal(series.hu, [marked() + z for z in (-6, -3, 0, 3, 6)])
    assert series.ids == ["1.0", "1.1", "1.2", "1.3", "1.4"]
    assert series.paths == [folder / str(name) for name in names]
    assert series.spacing == (3, 0.5, 0.75)


def test_each_slice_has_its_own_rescale(tmp_path):
    for z, (slope, intercept) in enumerate([(1, -1024), (2, 0), (0.5, 10)]):
        pixels = np.full((4, 6), 60000, np.uint16)
        write_slice(tmp_path / str(z), z, pixels, RescaleSlope=slope, RescaleIntercept=intercept)
    assert read_series(tmp_path).hu[:, 0, 0].tolist() == [58976, 120000, 30010]


def test_enhanced_multi_frame(tmp_path):
    frames = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=[0, 0, z])],
            PixelValueTransformationSequence=[item(RescaleSlope=slope, RescaleIntercept=intercept)],
        )
        for z, slope, intercept in [(5, 2, -1000), (0, 3, -1024)]
    ]
    shared = item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=AXIAL)],
        PixelMeasuresSequence=[item(PixelSpacing=[1, 2])],
    )
    groups = {"PerFrameFunctionalGroupsSequence": frames, "SharedFunctionalGroupsSequence": [shared]}
    pixels = np.stack([marked() + 100, 100 - marked()])
    path = write_dicom(tmp_path / "a", pixels, NumberOfFrames=2, SOPInstanceUID="1.9", **groups)
    series = read_series(path)
    assert (series.hu[:, 0, 0].tolist(), series.ids, series.spacing) == ([-724, -800], ["1.9_1", "1.9_0"], (5, 1, 2))
    assert [read_slice(path, ref.frame)[0, 1] for ref in scan_series([path]).slices] == [-727, -798]
    with pytest.raises(DataError, match="no frame 2"):
        read_slice(path, 2)


@pytest.mark.parametrize(
    ("heights", "note"),
    [([0, 2, 6], r"Gap.*4 mm between 1\.dcm and 2\.dcm"), ([0, 2, 2, 4], r"Repeated.*1\.dcm and 2\.dcm")],
)
def test_gaps_and_repeats_are_named(tmp_path, heights, note):
    files = write_series(tmp_path, heights)
    with pytest.warns(DataWarning, match=note):
        series = read_series(tmp_path)
    assert len(series.hu) == len(heights) and len(series.notes) == 1
    assert scan_series(files).notes == series.notes


def test_without_positions_instance_numbers_decide(tmp_path):
    for name, number in (("a", 10), ("b", 2)):
        write_dicom(tmp_path / name, marked(), InstanceNumber=number, SOPInstanceUID="0")
    with pytest.warns(DataWarning, match="InstanceNumber"):
        assert read_series(tmp_path).ids == ["b", "a"]


def test_several_series_need_a_choice(tmp_path):
    first = [write_slice(tmp_path / f"a{z}", z, SeriesNumber=1) for z in (2, 10)]
    second = [write_slice(tmp_path / "b", 7, SeriesNumber=2, SeriesInstanceUID="1.2.4")]
    with pytest.raises(DataError, match=r"2 series.*1\.2\.3.*1\.2\.4.*series=") as refusal:
        read_series(tmp_path)
    assert "secret" not in str(refusal.value)
    assert read_series(tmp_path, series=1).paths == first
    assert read_series(tmp_path, series="1.2.4").paths == second
    assert find_series(tmp_path) == [first, second]
    with pytest.raises(DataError, match="matches 0"):
        read_series(tmp_path, series=3)
    with pytest.raises(DataError, match="mixes 2 series"):
        scan_series(first + second)


def test_equal_uids_in_different_folders_are_different_series(tmp_path):
    expected = [write_series(tmp_path / name, [0, 1], SeriesInstanceUID="0") for name in ("p2", "p10")]
    (tmp_path / "p2" / "labels.csv").write_text("id\n1\n")
    assert find_series(tmp_path) == expected
    index = scan_series(expected[0])
    assert (index.shape, index.patient) == ((4, 6), "secret-id")


@pytest.mark.parametrize("length", [0, 200, -10])
def test_a_damaged_slice_is_never_dropped(tmp_path, length):
    files = write_series(tmp_path, [0, 1, 2])
    files[2].write_bytes(files[2].read_bytes()[:length])
    assert find_series(tmp_path) == [files]
    with pytest.raises(DataError, match=r"2\.dcm"):
        read_series(tmp_path)


@pytest.mark.parametrize(
    ("elements", "cause"),
    [
        ({"pixels": marked().T}, r"size of odd"),
        ({"ImageOrientationPatient": [1, 0, 0, 0, 0, -1]}, r"orientation of odd"),
        ({"ImagePositionPatient": None}, r"odd lack a position"),
        ({"NumberOfFrames": MAX_SLICES}, r"over the limit"),
    ],
)
def test_slices_that_do_not_fit_are_refused(tmp_path, elements, cause):
    write_series(tmp_path, [0, 1])
    write_slice(tmp_path / "odd", 2, **elements)
    with pytest.raises(DataError, match=cause):
        read_series(tmp_path)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("x_sign", [1, -1])
@pytest.mark.parametrize("y_sign", [1, -1])
def test_every_axial_orientation_gives_the_same_view(tmp_path, transposed, x_sign, y_sign):
    along_x, along_y = [x_sign, 0, 0], [0, 0.96 * y_sign, 0.28 * y_sign]  # a gantry tilted by 16 degrees
    orientation = along_y + along_x if transposed else along_x + along_y
    files = []
    for z in (4, 0, 2):
        pixels = (marked() + z)[::y_sign, ::x_sign]
        pixels = pixels.T if transposed else pixels
        files.append(write_slice(tmp_path / str(z), z, pixels, ImageOrientationPatient=orientation))
    views = [read_slice(ref.path) for ref in scan_series(files).slices]
    assert np.array_equal(views, [marked() + z for z in (0, 2, 4)])
    normal_points_to_head = np.cross(orientation[:3], orientation[3:])[2] > 0
    assert read_series(tmp_path).paths[0].name == ("0" if normal_points_to_head else "4")


def test_models_refuse_coronal_slices(tmp_path):
    path = write_slice(tmp_path / "a", 0, ImageOrientationPatient=[1, 0, 0, 0, 0, -1])
    assert np.array_equal(read_series(tmp_path).hu[0], marked())
    for read in (read_slice, lambda path: scan_series([path])):
        with pytest.raises(DataError, match="coronal"):
            read(path)


def test_padding_becomes_air_only_for_the_models(tmp_path):
    pixels = np.array([[3000, -2000, 1064]], np.int16)
    path = write_slice(tmp_path / "a", 0, pixels, PixelPaddingValue=3000, RescaleIntercept=-1024)
    assert read_slice(path).tolist() == [[-1024, -1024, 40]]
    assert read_series(tmp_path).hu.tolist() == [[[1976, -3024, 40]]]


def test_a_folder_without_dicom_is_refused(tmp_path):
    with pytest.raises(DataError, match="no DICOM images"):
        read_series(tmp_path)
