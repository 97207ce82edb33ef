"""Write the files in this folder. It needs encoders that the project does not install: pillow-heif and xlwt.

From the project's root: PYTHONPATH=tests python tests/files/make.py
"""

from datetime import date
from pathlib import Path

import numpy as np
import pillow_heif
import xlwt
from pictures import DISPLAY_P3, picture, profile_of, turned

FOLDER = Path(__file__).parent


def write_heic(name, pixels, **options):
    mode = "RGB" if pixels.dtype == np.uint8 else "RGB;16"
    heic = pillow_heif.from_bytes(mode, pixels.shape[1::-1], pixels.tobytes())
    heic.save(FOLDER / name, quality=-1, chroma=444, **options)


write_heic("turned.heic", np.rot90(picture()), exif=turned(6).tobytes())
write_heic("turned_10_bit.heic", np.rot90(picture(), -1).astype(np.uint16) * 257, exif=turned(8).tobytes())
write_heic("wide_gamut.heic", picture(), icc_profile=profile_of(DISPLAY_P3))

book = xlwt.Workbook()
sheet = book.add_sheet("Grades")
rows = {
    0: ["Our study"],
    2: [" ID ", "grade", "sick", "seen"],
    3: [7, 2.0, True, date(2020, 2, 1)],
    4: ["12e3", 0.5, None, "норма"],
}
formats = {7: "000", date(2020, 2, 1): "DD.MM.YYYY"}
for row, values in rows.items():
    for column, value in enumerate(values):
        sheet.write(row, column, value, xlwt.easyxf(num_format_str=formats.get(value, "General")))
book.save(FOLDER / "grades.xls")
