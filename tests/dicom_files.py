"""Write small DICOM files whose content is known."""

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.encaps import encapsulate

AXIAL = [1, 0, 0, 0, 1, 0]


def marked(dtype=np.int16):
    """Not square, and no two pixels alike, so that every flip or turn shows."""
    return np.arange(24, dtype=dtype).reshape(4, 6)


def item(**elements):
    dataset = Dataset()
    for keyword, value in elements.items():
        if value is not None:
            setattr(dataset, keyword, value)
    return dataset


def write_dicom(path, pixels, *, syntax=uid.ExplicitVRLittleEndian, streams=None, **elements):
    """`pixels` may have a leading axis of frames. `streams` are those frames, compressed."""
    rows, columns = pixels.shape[:2] if elements.get("SamplesPerPixel") == 3 else pixels.shape[-2:]
    usual = {
        "SOPClassUID": uid.CTImageStorage,
        "SOPInstanceUID": uid.generate_uid(),
        "SeriesInstanceUID": "1.2.3",
        "PatientID": "secret-id",
        "Rows": rows,
        "Columns": columns,
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": 8 * pixels.itemsize,
        "BitsStored": 8 * pixels.itemsize,
        "PixelRepresentation": int(pixels.dtype.kind == "i"),
        "PixelData": encapsulate(streams) if streams else pixels.tobytes(),
    }
    dataset = item(**usual | elements)
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.file_meta.MediaStorageSOPInstanceUID = "1.2"
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def write_slice(path, z, pixels=None, **elements):
    """An axial slice at height `z`. Unless given, its pixels are the marked ones plus `z`."""
    place = {"ImagePositionPatient": [0, 0, z], "ImageOrientationPatient": AXIAL, "PixelSpacing": [0.5, 0.75]}
    return write_dicom(path, marked() + int(z) if pixels is None else pixels, **place | elements)
