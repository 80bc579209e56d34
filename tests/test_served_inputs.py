"""What an export makes of cells and files, against pandas and Pillow."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from PIL import Image

from keras_sfrl.export import image_bytes
from keras_sfrl.frames.cells import Levels, keys_of
from keras_sfrl.frames.notation import Notation
from keras_sfrl.images import image_files
from keras_sfrl.tables.schema import MISSING, Column, to_matrix
from keras_sfrl.tables.served_cells import read_columns

pytestmark = pytest.mark.any_backend


def served(column, cells):
    return read_columns([column], {column.name: tf.constant(cells)}).numpy()[:, 0]


def predicted(column, cells):
    return to_matrix(pd.DataFrame({column.name: cells}), [column], warn_about=())[:, 0]


as_each_format_reads = pytest.mark.parametrize(
    "notation", [Notation(), Notation(is_strict=True)], ids=["today", "strict"]
)


def joined(rng, count, *choices):
    parts = [rng.choice(options, count) for options in choices]
    return ["".join(row) for row in zip(*parts, strict=True)]


@as_each_format_reads
def test_categories_are_told_apart_as_in_predict(notation):
    edges = ["", "", " ", "\t", "\u00a0", "\u3000", "\n", "-", "0", ".", ".00"]
    words = ["a", "A", "True", "FALSE", "N/A", "null", "?", "7", "0", "٣", "İ", "ΟΔΟΣ"]
    words += ["οδοσ", "É", "é", "ẞ", "日本", "", "Ａ", "７", "e\u0301", "ｶﾞ", "ガ", "NA"]
    cells = joined(
        np.random.default_rng(0), 4000, edges, words, edges, ["", *words[:2]]
    )
    known = Levels.of(pd.Series(cells[:300])).keys
    column = Column("c", "category", categories=[*known, "na"], notation=notation)

    expected = predicted(column, cells)

    assert min(np.sum(expected == code) for code in (MISSING, -1)) > 10
    assert len(keys_of(cells).unique()) < len(set(cells)) / 2
    np.testing.assert_array_equal(served(column, cells), np.float32(expected))


@as_each_format_reads
def test_dates_are_read_as_in_predict(notation):
    cells = joined(
        np.random.default_rng(0),
        6000,
        ["1900", "1969", "2000", "2023", " 2024", "2100", "0001", "9999"],
        [
            "-01-01",
            "-02-28",
            "-02-29",
            "/03/01",
            "-04-31",
            "-12-31",
            "-13-01",
            "/06-05",
        ],
        ["", "", "T", " 03", "T3", "t23:59", " 3:4:5", "T24:00", "T0304", "T030405.25"],
        ["", "", "", "Z", " z", "+02:00", "-0530", " +2", "+24:00", " UTC", ":60"],
    )
    cells += ["", "?", "soon", "2020-00-10", "2020-01-00"]
    column = Column("d", "date", notation=notation)

    expected = predicted(column, cells)

    assert 0.1 < np.mean(expected != MISSING) < 0.9
    found = served(column, cells)
    assert [
        c for c, a, b in zip(cells, found, np.float32(expected), strict=True) if a != b
    ] == []


@pytest.mark.parametrize(
    "cell", ["01/02/2020", "3 March 2021", "2020-1-2", "2020-01-02 3:04 PM"]
)
def test_a_date_in_another_form_is_refused(cell):
    column = Column("opened", "date", knots=(0, 1))
    with pytest.raises(tf.errors.InvalidArgumentError, match="must hold ISO"):
        served(column, ["2020-01-01", cell])


def photo(shape=(90, 140), depth=3):
    coarse = np.random.default_rng(0).integers(256, size=(9, 14, depth), dtype="uint8")
    return Image.fromarray(coarse).resize(shape[::-1])


def assert_read_alike(path, channels=3, size=(10, 8), within=0, bit_depth=16):
    how = size, channels, bit_depth
    ours = image_bytes.decoded(
        tf.io.read_file(str(path)), *how[:2], bit_depth % 16 or None
    )
    pillows = image_files.decode(bytes(path), *how)
    np.testing.assert_allclose(np.int32(ours), np.int32(pillows), atol=within)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("mode", ["RGB", "L", "P", "RGBA", "LA", "1", "I;16"])
def test_a_png_of_any_kind_is_read_as_in_a_folder(mode, channels, tmp_path):
    deep = Image.fromarray(np.asarray(photo().convert("L"), "uint16") * 251)
    (deep if mode == "I;16" else photo(depth=4).convert(mode)).save(tmp_path / "a.png")
    assert_read_alike(tmp_path / "a.png", channels)


def test_so_is_one_of_twelve_bits(tmp_path):
    deep = np.asarray(photo().convert("L"), "uint16") * 16
    Image.fromarray(deep).save(tmp_path / "a.png")
    photo().save(tmp_path / "b.png")
    for name in "a.png", "b.png":
        assert_read_alike(tmp_path / name, bit_depth=12)


@pytest.mark.parametrize("options", [{}, {"transparency": 2}])
def test_so_is_one_of_four_colors(options, tmp_path):
    photo().quantize(4).save(tmp_path / "a.png", **options)
    assert_read_alike(tmp_path / "a.png")


@pytest.mark.parametrize("side", [8, 20, 45, 200])
@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
def test_so_is_a_jpeg_at_any_reduction(mode, side, tmp_path):
    photo((181, 283)).convert(mode).save(tmp_path / "a.jpg")
    assert_read_alike(tmp_path / "a.jpg", size=(side, side), within=mode == "CMYK")


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("orientation", range(10))
def test_photos_are_turned_upright(orientation, order, name, tmp_path):
    exif = Image.Exif()
    exif.endian = order
    exif.update({0x010F: "a maker", 0x0112: orientation, 0x0131: "a program"})
    photo().save(tmp_path / name, exif=exif)
    assert_read_alike(tmp_path / name)
