import numpy as np
import pytest
from PIL import Image

from cda_plugin import InputError
from cda_plugin.data.images import read_image


@pytest.mark.parametrize(
    ("file", "image", "colour"),
    [
        ("grey.png", Image.new("L", (4, 4), 90), (90, 90, 90)),
        ("cmyk.tiff", Image.new("CMYK", (4, 4), (0, 255, 255, 0)), (255, 0, 0)),
        ("clear.png", Image.new("RGBA", (4, 4), (9, 8, 7, 0)), (9, 8, 7)),
        ("half.png", Image.new("LA", (4, 4), (20, 128)), (20, 20, 20)),
        ("palette.gif", Image.new("RGB", (4, 4), (0, 0, 255)).convert("P"), (0, 0, 255)),
        ("deep.png", Image.new("I;16", (4, 4), 0x4000), (64, 64, 64)),
        ("int.tiff", Image.new("I", (4, 4), 0x4000), (64, 64, 64)),
        ("float.tiff", Image.new("F", (4, 4), 0.25), (64, 64, 64)),
    ],
)
def test_images_are_read_in_eight_bits_without_transparency(tmp_path, file, image, colour):
    image.save(tmp_path / file)
    assert read_image(tmp_path / file).getpixel((0, 0)) == colour


def test_exif_rotation_reduced_decoding_and_the_pixel_limit(tmp_path, monkeypatch):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (800, 400)).save(tmp_path / "a.jpg", exif=exif)
    assert read_image(tmp_path / "a.jpg").size == (400, 800)
    assert read_image(tmp_path / "a.jpg", shortest_side=150).size == (200, 400)
    monkeypatch.setattr("cda_plugin.data.images.MAX_PIXELS", 1000)
    with pytest.raises(InputError, match="the limit is 1,000"):
        read_image(tmp_path / "a.jpg")


@pytest.mark.parametrize(("mode", "value"), [("I", 200), ("I", 1 << 30), ("I", -5), ("F", 900.0), ("F", float("nan"))])
def test_deep_pixels_of_unknown_range_stop(tmp_path, mode, value):
    Image.new(mode, (4, 4), value).save(tmp_path / "scan.tiff")
    with pytest.raises(InputError, match=r"scan\.tiff has 32-bit pixels"):
        read_image(tmp_path / "scan.tiff")


def test_an_array_of_pixels_is_scaled_or_refused_but_never_cut_to_black():
    colour = np.full((4, 4, 3), [255, 51, 0])
    for pixels in (colour, colour / 255, (colour * 1.0).tolist()):
        assert read_image(pixels).getpixel((0, 0)) == (255, 51, 0)
    with pytest.raises(InputError, match="before normalising"):
        read_image(colour / 64 - 2)
